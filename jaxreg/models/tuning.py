"""`tune`."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Unpack

import jax
import numpy as np
lazy import optax
lazy import pandas
lazy from matplotlib.axes import Axes

from jaxreg.autodiff.batched_solver import Limits
from jaxreg.autodiff.inputs import read_data
from jaxreg.autodiff.path_loop import StaticSettings
from jaxreg.autodiff.solution import Solution, read_static_settings
from jaxreg.autodiff.tuning import TuningProblem, TuningState, prepare_folds, run_tuning_step
from jaxreg.data.design import Design
from jaxreg.data.folds import make_folds
from jaxreg.data.values import count, scalar
from jaxreg.drivers.task import Split, Task
from jaxreg.errors import ConvergenceWarning
from jaxreg.models.base import Predictor
from jaxreg.models.cross_validation import score_grids
from jaxreg.models.fitting import sweep_all_rows
from jaxreg.models.job import Job, Options
from jaxreg.models.lambdas import Grid, read_lambdas
from jaxreg.models.results import Model
from jaxreg.models.storage import stored
from jaxreg.models.summaries import Summary
from jaxreg.plots.scores import plot_history
from jaxreg.runtime.workers import Workers
from jaxreg.solvers.config import FIT_TOL, MAX_STEP_COUNT
from jaxreg.solvers.moments import should_precompute_gram

MOST_UPDATES = 100_000
MOST_FOLDS = 1000  # each holds a weight for every row
MOST_FOLD_GRAMS_BYTES = 2e9  # for the Gram matrices of all folds together
LEARNING_RATE = 0.2


@stored(model="Model", penalty_factor="float p", history="float S")
@dataclass(frozen=True, eq=False, repr=False)
class Tuned(Predictor):
    """What `tune` found. It predicts with `model`.

    Attributes
    ----------
    model : Model
        The fit on all rows, at the best single lambda and with `penalty_factor`.
    penalty_factor : ndarray, shape (p,)
        The factors with the best score: the given ones, times their group's multiplier.
    history : ndarray, shape (steps + 1,)
        The cross-validated deviance at the start and after each step; NaN where some fold's fit
        was not certified. It is shorter if the optimizer diverged.
    """

    model: Model
    penalty_factor: np.ndarray
    history: np.ndarray

    @property
    def score(self) -> float:
        """The best cross-validated deviance. It is optimistic, having been tuned."""
        return float(np.nanmin(self.history))

    def _parameters(self) -> tuple[np.ndarray, Any]:
        return self.model.coef, self.model.intercept

    def to_frame(self) -> pandas.DataFrame:
        """Return `coef` and `penalty_factor`, indexed by name with "Intercept" first."""
        return self.model.to_frame().assign(penalty_factor=np.append(0, self.penalty_factor))

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the cross-validated deviance at each step.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default those of a new figure.

        Returns
        -------
        matplotlib Axes
        """
        return plot_history(ax, self.history)

    def _summary(self) -> Summary:
        title = (
            f"Tuned penalty factors: cross-validated deviance {self.history[0]:.4g} -> "
            f"{self.score:.4g}, at step {np.nanargmin(self.history)} of {len(self.history) - 1}"
        )
        return [title, *self.model._summary()]


def _read_feature_groups(labels: Any, design: Design) -> np.ndarray:
    """Return each column's group (p,), as a position."""
    p = len(design.names)
    if labels is None:
        return np.arange(p)
    # Columns that a dict leaves out form one more group.
    ordered = design.in_column_order(labels, "feature_groups", object())
    given = np.asarray(ordered, object)
    if given.shape != (p,) or any(np.ndim(label) for label in given):
        raise ValueError(
            f"feature_groups must give one label for each of the {p} columns, as a list or as a "
            "dict by column name."
        )
    if pandas.isna(given).any():
        raise ValueError(
            f"feature_groups has no label for {design.names[pandas.isna(given).argmax()]!r}."
        )
    return pandas.factorize(given)[0]


@cache  # so that every call shares one compilation
def _default_optimizer() -> Any:
    return optax.adam(LEARNING_RATE)


def _pose(
    task: Task, splits: Sequence[Split], lam: float, l1_ratio: float, group: np.ndarray, steps: int
) -> tuple[TuningProblem, StaticSettings]:
    """Put on the device what stays fixed through all the steps."""
    (n, p), family = task.X.shape, task.family
    trained: Any = np.stack([task.weights * split.count_training_rows(n) for split in splits])
    held_out = np.stack([task.weights * np.bincount(split.test, minlength=n) for split in splits])
    lower, upper = task.bounds or (None, None)
    options = (
        task.offset,
        lower,
        upper,
        family.n_classes or None,
        task.standardize,
        task.fit_intercept,
    )
    data = read_data(task.X, task.y, family, None, *options)
    with_gram = (
        family.is_quadratic
        and should_precompute_gram((n, p), steps, task.config)
        and 8 * len(splits) * p**2 <= MOST_FOLD_GRAMS_BYTES
    )
    folds = prepare_folds(data._replace(weights=trained), with_gram)
    limits = Limits._make((task.tol, np.int32(min(task.max_iter, MAX_STEP_COUNT))))
    parts = (folds, held_out / held_out.sum(), lam, l1_ratio, task.penalty_factor, group, limits)
    settings = read_static_settings(data, lam, task.penalty_factor, l1_ratio, task.config)
    return jax.device_put(TuningProblem._make(parts)), settings


def _first_position(task: Task, n_folds: int, n_groups: int, optimizer: Any) -> TuningState:
    """Start with every multiplier at 1, and every fold's fit at 0."""
    logs, shape = np.zeros(n_groups), (n_folds, 1, *task.family.class_axis)
    cold = Solution._make((np.zeros((*shape, task.X.shape[1])), np.zeros(shape), None, None, None))
    # Plain arrays have no weak types, which would make the second step compile again.
    return jax.tree.map(np.asarray, TuningState._make((logs, optimizer.init(logs), cold)))


def _descend(
    task: Task,
    splits: Sequence[Split],
    lam: float,
    l1_ratio: float,
    group: np.ndarray,
    optimizer: Any,
    steps: int,
    workers: Workers,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the deviance at the start and after each step, and the best penalty factors (p,)."""
    tuning, settings = _pose(task, splits, lam, l1_ratio, group, steps)
    position = _first_position(task, len(splits), group.max() + 1, optimizer)
    history: list[float] = []
    best, least = task.penalty_factor, np.inf
    while len(history) <= steps and np.isfinite(np.asarray(position.log_multipliers)).all():
        position, (deviance, factor) = jax.device_get(
            run_tuning_step(tuning, position, optimizer, settings)
        )
        if deviance < least:
            best, least = factor, deviance
        history.append(deviance)
        workers.report_checkpoint(len(splits))
    return np.array(history), np.array(best)


def tune(
    X: Any,
    y: Any,
    folds: Any = 5,
    feature_groups: Any = None,
    optimizer: Any = None,
    steps: int = 100,
    *,
    l1_ratio: float = 1.0,
    lambdas: Any = 100,
    groups: Any = None,
    seed: int | None = 0,
    tol: float = FIT_TOL,
    **options: Unpack[Options],
) -> Tuned:
    """Learn a penalty for each group of columns, by gradient descent on the cross-validated loss.

    It starts from the best single lambda of `cv` on the same folds, and returns the best point that
    it visits, so its score is never worse than that. Many groups on few rows can overfit the folds:
    judge the result on rows that `tune` has not seen.

    Parameters
    ----------
    X, y
        As for `fit`, with one target.
    folds, groups, seed
        As for `cv`, with at most 1,000 folds.
    feature_groups : labels of shape (p,), or dict by column name, optional
        Columns with one label share a multiplier of their penalty, and so do all that a dict leaves
        out. By default each column has its own.
    optimizer : optax optimizer, default ``optax.adam(0.2)``
        It minimizes the logarithm of the deviance over the logarithms of the multipliers.
    steps : int, default 100
    l1_ratio : float, default 1
        1 is the lasso and 0 is ridge.
    lambdas : int or array of shape (L,), default 100
        Where to look for the starting lambda, as for `cv`.
    tol : float, default 1e-10
        As for `fit`.
    **options
        `family`, `weights`, `penalty_factor` and the other keywords of `fit`. A penalty factor of
        0 or ``inf`` stays so.

    Returns
    -------
    Tuned

    Examples
    --------
    >>> import jaxreg
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(60, 20))
    >>> y = X[:, :5].sum(axis=1) + rng.normal(size=60)
    >>> tuned = jaxreg.tune(X, y, feature_groups=["signal"] * 5 + ["noise"] * 15, l1_ratio=0)
    >>> bool(tuned.penalty_factor[-1] > 10 * tuned.penalty_factor[0])
    True
    """
    l1_ratio, steps = scalar(l1_ratio, "l1_ratio", 0, 1), count(steps, "steps", 0, MOST_UPDATES)
    optimizer = _default_optimizer() if optimizer is None else optimizer
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise ValueError(
            f"optimizer must be an optax optimizer, such as optax.adam(0.1), not {optimizer!r}."
        )
    job = Job(X, y, tol, groups, **options)
    job.need_one_target("tune")
    job.need_dense("tune")
    group = _read_feature_groups(feature_groups, job.data.design)
    splits = make_folds(job.data, folds, groups, seed)
    grid = read_lambdas(lambdas, None, job.data.y)
    if len(splits) > MOST_FOLDS:
        raise ValueError(f"tune takes at most {MOST_FOLDS:,} folds, but got {len(splits):,}.")
    if grid.values is not None and not grid.values.all():
        raise ValueError("tune multiplies lambda, so lambdas must be above 0.")

    (scored,) = score_grids(job, splits, "deviance", [l1_ratio], grid)[l1_ratio]
    index = scored.largest_within(0)
    lam = float(scored.sweep.lambdas[index])
    with job.working((steps + 1) * len(splits)) as (workers, _):
        history, factor = workers.run_job(
            lambda: _descend(job.task, splits, lam, l1_ratio, group, optimizer, steps, workers)
        )

    job.task = replace(job.task, penalty_factor=factor)
    sweeps = sweep_all_rows(job, l1_ratio, Grid(np.array([lam]), 1, None))
    if n_failed := steps + 1 - np.isfinite(history).sum():
        warnings.warn(
            f"{n_failed} of {steps + 1} steps were left out, because the optimizer diverged or the "
            "folds' fits did not converge. Lower its rate, raise max_iter or loosen tol.",
            ConvergenceWarning,
            stacklevel=2,
        )
        history[0] = np.fmin(history[0], scored.mean[index])
    else:
        job.warn_if_unconverged({l1_ratio: sweeps})
    return Tuned(job.schema, job.paths(sweeps, [l1_ratio])[0][0], factor, history)
