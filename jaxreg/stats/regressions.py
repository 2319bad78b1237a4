"""`ols` and `logit`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypedDict, Unpack

import numpy as np

from jaxreg.data.freezing import MOST_UNPENALIZED, too_wide
from jaxreg.data.values import one_of
from jaxreg.drivers.driver import PathResult
from jaxreg.drivers.prepared_data import PreparedData
from jaxreg.drivers.subsets import Subsets
from jaxreg.errors import listing
from jaxreg.models.job import Job
from jaxreg.solvers.config import FIT_TOL
from jaxreg.stats.inference import COVARIANCES, Inference
from jaxreg.stats.likelihood import Likelihood
from jaxreg.stats.residuals import hc3_noise
from jaxreg.stats.sample import Sample
from jaxreg.stats.significance import deviance_test


class Options(TypedDict, total=False):
    """The keywords that the classical fits share. `ols` documents them."""

    weights: Any
    fit_intercept: bool
    missing: str
    positive_class: Any


def classical_job(X: Any, y: Any, family: str, options: Any, baselines: bool = True) -> Job:
    """Check the data of a fit without a penalty."""
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"Unknown keyword {listing(sorted(unknown))}; help(jaxreg.ols) lists them.")
    job = Job(X, y, FIT_TOL, None, baselines, family=family, progress=False, **options)
    if job.data.y.shape[1:] == (1,):
        job.data, job.schema = job.data.each_target()[0], replace(job.schema, target_names=None)
        job.task = replace(job.task, y=job.data.y)
    job.need_one_target("A classical fit")
    job.need_dense("A classical fit")
    if len(job.task.names) > MOST_UNPENALIZED:
        raise too_wide(len(job.task.names))
    return job


@contextmanager
def prepare_subsets(job: Job) -> Iterator[Subsets]:
    """Prepare a classical job's data, ready for fits on any of its columns."""
    with job.running(0, is_penalized=False) as (prepared, _):
        yield prepared.workers.run_job(lambda: Subsets(prepared))


def _rounding(y: np.ndarray, coef: np.ndarray, center: np.ndarray, scale: np.ndarray) -> float:
    """Return the rounding error of a residual, given each column's centre and inverse spread."""
    spread = np.abs(coef / np.where(scale > 0, scale, 1)).sum()
    return np.finfo(float).eps * (np.abs(y).max() + np.abs(coef) @ np.abs(center) + spread)


def _sample_of(
    job: Job, prepared: PreparedData, likelihood: Likelihood, columns: np.ndarray
) -> Sample:
    return Sample(
        values=np.asarray(prepared.X.to_array())[0, :, 1:],
        columns=columns,
        origin=prepared.transform.origin[columns],
        unit=prepared.transform.scale[columns],
        rows=likelihood.rows,
        y=job.data.y[likelihood.rows],
        weights=likelihood.weights,
        index=job.data.reader.row_labels()[likelihood.rows],
    )


def _with_constant(recipes: np.ndarray, centred: bool) -> np.ndarray:
    """Give `recipes` (p, k) a first row for the constant, and if `centred` a first column too."""
    whole = np.zeros((1 + len(recipes), centred + recipes.shape[1]))
    whole[0, :centred] = 1
    whole[1:, centred:] = recipes
    return whole


def infer(job: Job, subsets: Subsets, mask: np.ndarray, cov: str) -> Inference:
    """Fit the columns in `mask` (p,), which are all that the result knows."""
    prepared, likelihood, columns = subsets.data, Likelihood(job), np.flatnonzero(mask)
    fit, span = prepared.workers.run_job(lambda: subsets.fit_subset(mask))
    root, centred = fit.root, job.task.fit_intercept
    sample = _sample_of(job, prepared, likelihood, columns)
    unit, origin = sample.unit, sample.origin
    if not centred and not span.is_kept.any():
        raise ValueError(
            "There is nothing to fit: the model has no intercept and no usable column."
        )

    coef = fit.point[columns]
    scale, center = root.scale[columns], root.center[columns]
    intercept = fit.point[-1] + prepared.y_origin[0] - coef @ (subsets.mean[columns] + origin)
    whitener = _with_constant(span.basis.coefficients[columns] * (scale / unit)[:, None], centred)
    whitener /= np.sqrt(likelihood.total * root.curvature)
    deviance, rank = float(likelihood.deviance(fit.loss)), whitener.shape[1]
    df_resid = likelihood.n - rank if likelihood.linear else None
    job.warn_if_unconverged({0.0: [PathResult._make((np.zeros(1), None, None, fit.status, None))]})
    null, sigma = likelihood.null_deviance(sample.y, centred), 1.0
    if df_resid is not None:
        # Residuals that are only the rounding of y and of the fit have no distribution to test by.
        rounding = _rounding(sample.y, coef, center + origin, scale)
        exact = deviance <= likelihood.total * rounding**2
        sigma = np.nan if exact or not df_resid else np.sqrt(deviance / df_resid)
    model = Inference(
        schema=job.schema if mask.all() else job.schema.narrowed(columns),
        coef=coef / unit,
        intercept=float(intercept),
        estimated=np.append(centred, span.is_kept[columns]),
        cov=cov,
        n_obs=likelihood.n,
        deviance=deviance,
        null_deviance=null,
        loglik=float(likelihood.loglik(fit.loss)),
        has_constant=centred,
        converged=fit.status.converged.item(),
        kkt=fit.status.kkt.item(),
        center=(center + origin) * unit,
        whitener=whitener,
        noise=np.eye(rank) * sigma,
        fingerprint=sample.fingerprint(),
        # A sigma of NaN makes the test NaN too.
        overall=deviance_test(null, deviance + 0 * sigma, rank - centred, df_resid),
        sample=sample,
    )
    return model if centred and cov == "classical" else _from_rows(model, likelihood)


def _from_rows(model: Inference, likelihood: Likelihood) -> Inference:
    """Add what takes a pass over the rows: robust errors, and a constant among the columns."""
    rows = model.residuals()
    ones = np.ones((len(rows.y), 1))
    constant = model.has_constant or rows.spans(ones)
    null = likelihood.null_deviance(rows.y, constant)
    model = replace(model, has_constant=constant, null_deviance=null)
    if model.cov == "hc3" and not model.exact:
        model = replace(model, noise=hc3_noise(rows, not model.is_linear))
    return replace(model, overall=model.against(rows, ones[:, :constant], null))


def _regress(X: Any, y: Any, family: str, cov: str, options: Options) -> Inference:
    cov, job = one_of(cov, "cov", COVARIANCES), classical_job(X, y, family, options)
    with prepare_subsets(job) as subsets:
        return infer(job, subsets, np.ones(len(job.task.names), bool), cov)


def ols(X: Any, y: Any, *, cov: str = "classical", **options: Unpack[Options]) -> Inference:
    """Fit by least squares, with standard errors and tests.

    A category's first level is its baseline. A column that earlier ones determine is left out and
    named in `aliased`.

    Parameters
    ----------
    X, y
        As for `fit`: an array or a table and its response, or a formula and a table. There may be
        at most 5,000 columns.
    cov : {"classical", "hc3"}, default "classical"
        HC3 errors hold under unequal variances. As in statsmodels, they go with z in place of t.
    **options
        The keywords under Other Parameters.

    Returns
    -------
    Inference

    Other Parameters
    ----------------
    weights : array of shape (n,), or the name of a column of X, optional
        Precision weights: a row's variance is divided by its weight. Rows of weight 0 do not count.
    fit_intercept : bool, default True
    missing : {"raise", "drop"}, default "raise"

    Examples
    --------
    >>> import jaxreg
    >>> model = jaxreg.ols([[0], [1], [2], [3]], [1, 3, 4, 8])
    >>> model.table.loc["x0", ["coef", "std_err"]].round(3).tolist()
    [2.2, 0.424]
    """
    return _regress(X, y, "gaussian", cov, options)


def logit(X: Any, y: Any, *, cov: str = "classical", **options: Unpack[Options]) -> Inference:
    """Fit a logistic regression by maximum likelihood, with standard errors and tests.

    Parameters
    ----------
    X, y, cov
        As for `ols`. y holds any two labels.
    **options
        As for `ols`, except that `weights` are frequencies. `positive_class` is the class whose
        probability is modelled; by default the later one in sorted order.

    Returns
    -------
    Inference

    Raises
    ------
    SeparationError
        If some columns separate the classes. It names them.

    Examples
    --------
    >>> import jaxreg
    >>> model = jaxreg.logit([[0], [0], [1], [1]], ["no", "yes"] * 2, weights=[3, 1, 1, 3])
    >>> round(float(model.odds_ratios.loc["x0", "odds_ratio"]), 6)
    9.0
    """
    return _regress(X, y, "binomial", cov, options)
