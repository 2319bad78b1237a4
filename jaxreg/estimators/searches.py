"""`LassoCV`, `ElasticNetCV` and `RidgeCV`."""

from typing import Any, Self

import numpy as np
from sklearn import linear_model
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import get_scorer

from jaxreg.data.folds import make_folds
from jaxreg.data.values import bounded, is_integer
from jaxreg.drivers.driver import Driver, PathResult
from jaxreg.drivers.grid import sort_descending
from jaxreg.drivers.leave_one_out import LeaveOneOutDriver
from jaxreg.drivers.row_errors import compute_signed_error
from jaxreg.drivers.task import LeaveOneOut
from jaxreg.estimators.common import (
    Preset,
    Sample,
    as_scored,
    make_job,
    read_sample,
    split_pairs,
    store_regression,
)
from jaxreg.estimators.regressors import fit_regression
from jaxreg.estimators.scoring import first_best, score_folds
from jaxreg.models.cross_validation import score_grids
from jaxreg.models.lambdas import Grid, read_lambdas
from jaxreg.solvers.config import PATH_TOL


def _search_elastic_net(estimator: Any, X: Any, y: Any, weights: Any, params: dict) -> float:
    """Fit `LassoCV` or `ElasticNetCV`, and return the best l1 ratio."""
    sample = read_sample(estimator, X, y, weights, y_numeric=True)
    ratios = np.atleast_1d(bounded(estimator.l1_ratio, "l1_ratio", 0, 1)).tolist()
    pairs, job = split_pairs(estimator, sample, params), make_job(estimator, sample, PATH_TOL)
    if automatic := is_integer(estimator.alphas):
        grid = Grid(None, estimator.alphas, estimator.eps)
    else:
        grid = read_lambdas(np.sort(bounded(estimator.alphas, "alphas", 0))[::-1], None, sample.y)
    splits = make_folds(job.data, pairs, None, None)
    scores = score_grids(job, splits, "mse", list(dict.fromkeys(ratios)), grid)
    found = {ratio: scored for ratio, (scored,) in scores.items()}
    job.warn_if_unconverged({ratio: [each.sweep] for ratio, each in found.items()}, splits)
    errors = np.array([found[ratio].folds.T for ratio in ratios])
    alphas = np.array([found[ratio].sweep.lambdas for ratio in ratios])
    best, index = np.unravel_index(first_best(-errors.mean(axis=2).ravel()), alphas.shape)
    estimator.mse_path_, estimator.alpha_ = np.squeeze(errors), alphas[best, index]
    estimator.alphas_, estimator.n_iter_ = alphas if automatic and len(ratios) > 1 else alphas[0], 1
    fit_regression(estimator, sample, estimator.alpha_, ratios[best])
    return ratios[best]


class LassoCV(Preset, linear_model.LassoCV):
    """The lasso, with `alpha` chosen by the mean of the folds' squared errors.

    Parameters
    ----------
    standardize : bool, default False
        Penalize the coefficients of standardized columns.
    **others
        As for `sklearn.linear_model.LassoCV`.
        `tol` can only tighten the fit, and settings of the solver have no effect.
    """

    l1_ratio = 1.0

    def __init__(
        self,
        *,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        copy_X: bool = True,
        cv: Any = None,
        verbose: Any = False,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        standardize: bool = False,
    ) -> None:
        self._remember(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit on X (n, p) and y, and return the estimator."""
        _search_elastic_net(self, X, y, sample_weight, params)
        return self


class ElasticNetCV(Preset, linear_model.ElasticNetCV):
    """The elastic net, with `alpha` and `l1_ratio` chosen by the mean of the folds' squared errors.

    Parameters
    ----------
    standardize : bool, default False
        Penalize the coefficients of standardized columns.
    **others
        As for `sklearn.linear_model.ElasticNetCV`.
        `tol` can only tighten the fit, and settings of the solver have no effect.
    """

    def __init__(
        self,
        *,
        l1_ratio: Any = 0.5,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        cv: Any = None,
        copy_X: bool = True,
        verbose: Any = 0,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        standardize: bool = False,
    ) -> None:
        self._remember(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit on X (n, p) and y, and return the estimator."""
        self.l1_ratio_ = _search_elastic_net(self, X, y, sample_weight, params)
        return self


class RidgeCV(Preset, linear_model.RidgeCV):
    """Ridge regression, with `alpha` chosen by leave-one-out or, given `cv`, by the folds' scores.

    Parameters
    ----------
    standardize : bool, default False
        Penalize the coefficients of standardized columns.
    **others
        As for `sklearn.linear_model.RidgeCV`.
    """

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: Any = None,
        cv: Any = None,
        gcv_mode: str | None = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
        standardize: bool = False,
    ) -> None:
        self._remember(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit on X (n, p) and y, and return the estimator."""
        sample = read_sample(
            self, X, y, sample_weight, multi_output=True, y_numeric=True, ensure_min_samples=2
        )
        alphas = np.atleast_1d(bounded(self.alphas, "alphas", 0))
        if self.cv is None and not alphas.all():
            raise ValueError("For leave-one-out, alphas must be > 0.0.")
        for name in ("store_cv_results", "alpha_per_target"):
            if self.cv is not None and getattr(self, name):
                raise ValueError(f"cv!=None and {name}=True are incompatible.")
        lambdas = alphas / (sample.total or 1)
        if self.cv is None:
            sweeps, scores = self._leave_one_out(sample, lambdas)
        else:
            sweeps, scores = self._folds(sample, lambdas, split_pairs(self, sample, params))
        index = first_best(scores)
        self.alpha_ = alphas[index]
        self.best_score_ = np.take_along_axis(scores, index[..., None], -1)[..., 0][()]
        store_regression(self, sample, sweeps, index)
        return self

    def _folds(
        self, sample: Sample, lambdas: np.ndarray, pairs: list
    ) -> tuple[list[PathResult], np.ndarray]:
        job = make_job(self, sample, PATH_TOL, penalizes_sum=True)
        splits = make_folds(job.data, pairs, None, None)
        distinct, places = sort_descending(lambdas)
        with job.running(0) as (prepared, _):
            sweeps, coef, intercept = Driver(prepared, splits, len(distinct)).fit_folds(
                0.0, distinct
            )
        job.warn_if_unconverged({0.0: sweeps}, splits)
        models = [linear_model.Ridge(lam * sample.total) for lam in distinct]
        scoring = self.scoring or "r2"
        scores = score_folds(models, scoring, as_scored(self, sample), splits, coef, intercept)
        return [sweep.take_lambdas(places) for sweep in sweeps], scores.mean(axis=0)[places]

    def _leave_one_out(
        self, sample: Sample, lambdas: np.ndarray
    ) -> tuple[list[PathResult], np.ndarray]:
        """Return each target's fits, and the scores: (L,), or (T, L) with `alpha_per_target`."""
        job, n = make_job(self, sample, PATH_TOL, penalizes_sum=True), len(sample.y)
        splits = make_folds(job.data, "loo", None, None)
        assert isinstance(splits, LeaveOneOut)
        with job.running(0) as (prepared, _):
            driver = LeaveOneOutDriver(prepared, splits, len(lambdas), compute_signed_error)
            sweeps = list(driver.solve_grids(0.0, dict.fromkeys(driver.targets, lambdas)).values())
        job.warn_if_unconverged({0.0: sweeps}, splits)
        results = np.zeros((len(sweeps), n, len(lambdas)))
        for own, sweep in zip(results, sweeps, strict=True):
            own[splits.rows] = sweep.held_out
        each = self.alpha_per_target and len(sweeps) > 1
        if self.scoring is None:
            results **= 2
            results *= 1 if sample.weights is None else sample.weights[:, None]
            scores = -results.mean(axis=1 if each else (0, 1))
        else:
            results += np.atleast_2d(sample.y.T)[:, :, None]
            groups = [slice(t, t + 1) for t in range(len(sweeps))] if each else [slice(None)]
            scores = np.array([self._score_predictions(sample, results, own) for own in groups])
            scores = scores if each else scores[0]
        if self.store_cv_results:
            self.cv_results_ = results[0] if sample.y.ndim == 1 else results.transpose(1, 0, 2)
        return sweeps, scores

    def _score_predictions(
        self, sample: Sample, predictions: np.ndarray, targets: slice
    ) -> list[float]:
        """Score some `targets` of the pooled `predictions` (T, n, L) at each lambda."""
        y = np.atleast_2d(sample.y.T)[targets].T
        weights = {} if sample.weights is None else {"sample_weight": sample.weights}
        scorer = get_scorer(self.scoring)
        return [
            scorer(_Unchanged(), own.squeeze(), y.squeeze(), **weights)
            for own in predictions[targets].T
        ]


class _Unchanged(RegressorMixin, BaseEstimator):
    """Lets a scorer judge predictions that are already made."""

    def predict(self, predictions: np.ndarray) -> np.ndarray:
        """Return what was given."""
        return predictions
