"""`cv`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from jaxreg.data.folds import make_folds
from jaxreg.data.gathering import agree_on_call
from jaxreg.data.values import bounded, flag
from jaxreg.drivers.driver import Driver
from jaxreg.drivers.leave_one_out import LeaveOneOutDriver
from jaxreg.drivers.row_errors import get_predictor
from jaxreg.drivers.task import LeaveOneOut, Split
from jaxreg.models.cv_results import CV, Curve, HeldOut
from jaxreg.models.job import Job, Options
from jaxreg.models.lambdas import Grid, read_lambdas
from jaxreg.models.metrics import Scorer
from jaxreg.models.results import Path, columns_in_use
from jaxreg.models.search import TIE, Scored, score_blends, search
from jaxreg.models.stacking import stack_searches
from jaxreg.solvers.config import PATH_TOL

GAMMAS = (0.75, 0.5, 0.25, 0.0)  # besides 1
Setting = tuple[float, float | None]  # an l1 ratio, and the gamma of a relaxed fit


@contextmanager
def _searching(
    job: Job,
    splits: Sequence[Split],
    metric: str,
    ratios: Sequence[float],
    grid: Grid,
    relaxed: bool,
) -> Iterator[tuple[Driver, dict[Setting, list[Scored]]]]:
    """Provide every target's scores at each setting, and the driver for further fits."""
    scorers = [Scorer(metric, data, splits) for data in job.data.each_target()]
    error, scores = scorers[0].metric.error, dict[Setting, list[Scored]]()
    # Without an error to average, every held-out predictor is kept.
    row_bytes = 0 if error else 24 * grid.size * (job.task.family.n_classes or 1)
    n_lambdas = len(ratios) * grid.size
    n_fits = (1 + relaxed) * (1 + len(splits)) * n_lambdas
    with job.running(n_fits, n_lambdas, row_bytes) as (prepared, progress):
        if isinstance(splits, LeaveOneOut):
            driver: Driver = LeaveOneOutDriver(prepared, splits, grid.size, error)
        else:
            driver = Driver(prepared, splits, grid.size, error)
        for ratio in ratios:
            own = search(driver, scorers, progress, ratio, grid)
            scores[ratio, 1.0 if relaxed else None] = own
            if relaxed and ratio > 0:
                blends = score_blends(driver, scorers[0], ratio, own[0].sweep.lambdas, GAMMAS)
                scores |= {(ratio, gamma): [scored] for gamma, scored in blends.items()}
        yield driver, scores


def score_grids(
    job: Job, splits: Sequence[Split], metric: str, ratios: Sequence[float], grid: Grid
) -> dict[float, list[Scored]]:
    """Return every target's scores at each l1 ratio."""
    with _searching(job, splits, metric, ratios, grid, relaxed=False) as (_, scores):
        return {ratio: own for (ratio, _), own in scores.items()}


def _with_held_out(job: Job, splits: Sequence[Split], driver: Driver, result: CV) -> CV:
    """Fit the folds at the best lambda once more, and keep their predictions."""
    data, rows = job.data, np.concatenate([split.test for split in splits])
    lambdas = result.lambdas[[result.index_min]]
    driver.error = (
        get_predictor if isinstance(splits, LeaveOneOut) and data.family.is_quadratic else None
    )
    gamma = 1.0 if result.gamma is None else result.gamma
    (sweeps,) = driver.solve_relaxed(result.l1_ratio, {0: lambdas}, [gamma])
    eta = sweeps[0].held_out[:, 0].reshape(-1, *job.task.family.class_axis)
    if data.family.is_quadratic:  # the solver fits y less these
        eta = eta + driver.data.y_origin[0] + (0 if data.offset is None else data.offset[rows])
    weighted = data.weights[rows] > 0
    rows, predicted = rows[weighted], job.schema.response(eta[weighted])
    labels, weights = data.reader.row_labels()[rows], data.weights[rows] * data.weight_unit
    return replace(result, held_out=HeldOut(labels, data.labels()[rows], weights, predicted))


def _one_target(metric: str, scores: dict[Setting, Scored], path: Path) -> CV:
    """Sum up one target's search, given the `path` of its winning setting."""
    score = scores[path.l1_ratio, path.gamma]
    index_min = score.largest_within(0)
    curves = (
        Curve(ratio, sweep.lambdas, mean, se, columns_in_use(path.schema, sweep.coef), gamma)
        for (ratio, gamma), (sweep, _, mean, se, _) in scores.items()
    )
    return CV(
        schema=path.schema,
        metric=metric,
        mean=score.mean,
        se=score.se,
        fold_scores=score.folds,
        index_min=index_min,
        index_1se=score.largest_within(np.nan_to_num(score.se[index_min])),
        path=path,
        converged=all(each.sweep.status.converged.all() for each in scores.values()),
        kkt=float(np.max([each.sweep.status.kkt.max() for each in scores.values()])),
        curves=tuple(curves),
    )


def _select_best_setting(scores: dict[Setting, Scored]) -> Setting:
    """Return the setting of least error. Of tied gammas, the one at the largest lambda wins."""
    least = min(scored.error.min() for scored in scores.values())
    tied = [key for key, scored in scores.items() if scored.error.min() <= least + TIE * abs(least)]
    return max(
        (setting for setting in tied if setting[0] == tied[0][0]),
        key=lambda setting: scores[setting].sweep.lambdas[scores[setting].largest_within(0)],
    )


def _by_target(job: Job, metric: str, scores: dict[Setting, list[Scored]]) -> list[CV]:
    """Sum up each target's search, at its own best setting."""
    by_target = [dict(zip(scores, own, strict=True)) for own in zip(*scores.values(), strict=True)]
    best = list(map(_select_best_setting, by_target))
    sweeps = [own[setting].sweep for own, setting in zip(by_target, best, strict=True)]
    paths = job.paths(sweeps, [ratio for ratio, _ in best])
    return [
        _one_target(metric, own, replace(path, gamma=gamma))
        for own, path, (_, gamma) in zip(by_target, paths, best, strict=True)
    ]


def _read_ratios(l1_ratio: Any) -> list[float]:
    """Check one l1 ratio or a list of them, and drop any repeats."""
    ratios = np.atleast_1d(bounded(l1_ratio, "l1_ratio", 0, 1))
    if ratios.ndim != 1 or ratios.size == 0:
        raise ValueError(f"l1_ratio must be a number or a list of numbers, not {l1_ratio!r}.")
    return list(dict.fromkeys(ratios.tolist()))


def cv(
    X: Any,
    y: Any,
    lambdas: Any = 100,
    folds: Any = 10,
    metric: str = "deviance",
    seed: int | None = 0,
    *,
    l1_ratio: Any = 1.0,
    groups: Any = None,
    relax: bool = False,
    keep: bool = False,
    lambda_min_ratio: float | None = None,
    tol: float = PATH_TOL,
    **options: Unpack[Options],
) -> CV:
    """Choose lambda, and optionally the l1 ratio, by cross-validation.

    Each training fold is standardized by itself, and every fit is certified.

    Parameters
    ----------
    X, y
        As for `fit`.
    lambdas, lambda_min_ratio, tol
        As for `path`. Unless `lambda_min_ratio` is given, an automatic grid is extended downward
        while the score at its end is still clearly improving.
    folds : int, array of shape (n,), splitter, list of pairs or "loo", default 10
        A count (shuffled, and stratified for classes), one fold id per row, a scikit-learn
        splitter, (train, test) pairs of row positions, or leave-one-out. Leave-one-out costs
        about one fit for gaussian ridge with ``standardize=False``, and n refits otherwise.
    metric : {"deviance", "mse", "rmse", "mae", "r2", "accuracy", "auc"}, default "deviance"
        The gaussian deviance is the mean squared error.
    seed : int, default 0
        Shuffles the rows when `folds` is a count.
    l1_ratio : float or list of floats, default 1
        Each value gets its own automatic grid, and the same folds.
    groups : array of shape (n,), or the name of a column of X, optional
        Rows of one group stay in one fold. Needs a count, or a splitter that takes groups.
    relax : bool, default False
        Also refit each fold's selected columns without a penalty, and search the blends
        ``gamma * penalized + (1 - gamma) * refit`` for gamma 0, 0.25, 0.5, 0.75 and 1. Blends end
        at the lambda where some refit has no optimum or too few rows. One target only.
    keep : bool, default False
        Keep the out-of-fold predictions at `lambda_min`, for ``evaluate(result)``. One target only.
    **options
        `family`, `weights`, `penalty_factor` and the other keywords of `fit`.

    Returns
    -------
    CV

    Examples
    --------
    >>> import jaxreg
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> result = jaxreg.cv(X, y, metric="r2")
    >>> round(float(result.mean.max()), 1)
    0.5
    """
    settings = {"lambdas": (lambdas, lambda_min_ratio), "l1_ratio": l1_ratio, "tol": tol}
    agree_on_call(
        options, metric=metric, seed=seed, groups=groups, relax=relax, keep=keep, **settings
    )
    ratios = _read_ratios(l1_ratio)
    job = Job(X, y, tol, groups, **options)
    splits = make_folds(job.data, folds, groups, seed)
    grid = read_lambdas(lambdas, lambda_min_ratio, job.data.y)
    if flag(keep, "keep") | flag(relax, "relax"):
        job.need_one_target("relax=True" if relax else "keep=True")
    if relax and not any(ratios):
        raise ValueError("Ridge selects every column, so relax needs an l1_ratio above 0.")
    with _searching(job, splits, metric, ratios, grid, relax) as (driver, scores):
        results = _by_target(job, metric, scores)
        if keep:
            results = [_with_held_out(job, splits, driver, results[0])]
    sweeps = {r: [s.sweep for key in scores if key[0] == r for s in scores[key]] for r in ratios}
    job.warn_if_unconverged(sweeps, splits)
    winners = ratios[0] if len(ratios) == 1 else np.array([each.l1_ratio for each in results])
    return stack_searches(job.schema, results, winners)
