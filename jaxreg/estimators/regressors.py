"""`LinearRegression`, `Ridge`, `Lasso` and `ElasticNet`."""

from typing import Any, Self

import numpy as np
from sklearn import linear_model

from jaxreg.drivers.driver import Driver, PathResult
from jaxreg.drivers.min_norm import solve_min_norm
from jaxreg.estimators.common import Preset, Sample, make_job, read_sample, store_regression
from jaxreg.models.fitting import sweep_all_rows
from jaxreg.models.job import Job
from jaxreg.models.lambdas import read_lam
from jaxreg.solvers.config import FIT_TOL


def _least_squares(job: Job) -> tuple[list[PathResult], np.ndarray | None]:
    with job.running(1) as (prepared, _):
        return solve_min_norm(Driver(prepared, [], 1))


def fit_regression(estimator: Any, sample: Sample, lam: Any, l1_ratio: float) -> None:
    """Fit at `lam`, which may be one for each target, and set the fitted attributes."""
    job = make_job(estimator, sample, FIT_TOL)
    if np.any(lam):
        sweeps = sweep_all_rows(job, l1_ratio, read_lam(lam, job.data.y))
    else:
        sweeps = _least_squares(job)[0]
    job.warn_if_unconverged({l1_ratio: sweeps})
    store_regression(estimator, sample, sweeps, 0)


def _fit_elastic_net(estimator: Any, X: Any, y: Any, weights: Any, l1_ratio: float) -> None:
    sample = read_sample(estimator, X, y, weights, multi_output=True, y_numeric=True)
    fit_regression(estimator, sample, estimator.alpha, l1_ratio)
    estimator.n_iter_ = 1 if estimator.coef_.ndim == 1 else [1] * len(estimator.coef_)


class LinearRegression(Preset, linear_model.LinearRegression):
    """Least squares. It drops no real direction of X, and gives aliased columns the least norm.

    Parameters
    ----------
    standardize : bool, default False
        Measure that norm in standardized columns.
    **others
        As for `sklearn.linear_model.LinearRegression`.
    """

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        positive: bool = False,
        standardize: bool = False,
    ) -> None:
        self._remember(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit on X (n, p) and y, and return the estimator."""
        sample = read_sample(self, X, y, sample_weight, multi_output=True, y_numeric=True)
        job = make_job(self, sample, FIT_TOL)
        sweeps, values = _least_squares(job)
        job.warn_if_unconverged({0.0: sweeps})
        store_regression(self, sample, sweeps, 0)
        self.coef_: np.ndarray = self.coef_.reshape(*sample.y.shape[1:], -1)
        if values is not None:
            self.rank_ = len(values)
            n_zeros = min(sample.X.shape) - self.rank_
            self.singular_ = np.pad(np.sqrt(values * sample.total), (0, n_zeros))
        return self


class Ridge(Preset, linear_model.Ridge):
    """Ridge regression. `alpha` stands against the sum of squares, and may be one for each target.

    Parameters
    ----------
    standardize : bool, default False
        Penalize the coefficients of standardized columns.
    **others
        As for `sklearn.linear_model.Ridge`.
        `tol` can only tighten the fit, and settings of the solver have no effect.
    """

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
        standardize: bool = False,
    ) -> None:
        self._remember(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit on X (n, p) and y, and return the estimator."""
        sample = read_sample(self, X, y, sample_weight, multi_output=True, y_numeric=True)
        alpha = np.squeeze(self.alpha)
        if alpha.shape not in ((), sample.y.shape[1:]):
            raise ValueError(
                f"The numbers of targets and of penalties differ: alpha has {alpha.size}, "
                f"and y has the shape {sample.y.shape}."
            )
        fit_regression(self, sample, alpha / (sample.total or 1), 0.0)
        self.n_iter_, self.solver_ = np.ones(len(np.atleast_2d(self.coef_)), int), "jaxreg"
        return self


class Lasso(Preset, linear_model.Lasso):
    """The lasso.

    Parameters
    ----------
    standardize : bool, default False
        Penalize the coefficients of standardized columns.
    **others
        As for `sklearn.linear_model.Lasso`.
        `tol` can only tighten the fit, and settings of the solver have no effect.
    """

    l1_ratio = 1.0

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        precompute: Any = False,
        copy_X: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        standardize: bool = False,
    ) -> None:
        self._remember(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Fit on X (n, p) and y, and return the estimator."""
        _fit_elastic_net(self, X, y, sample_weight, 1.0)
        return self


class ElasticNet(Preset, linear_model.ElasticNet):
    """The elastic net.

    Parameters
    ----------
    standardize : bool, default False
        Penalize the coefficients of standardized columns.
    **others
        As for `sklearn.linear_model.ElasticNet`.
        `tol` can only tighten the fit, and settings of the solver have no effect.
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        precompute: Any = False,
        max_iter: int = 1000,
        copy_X: bool = True,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        standardize: bool = False,
    ) -> None:
        self._remember(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Fit on X (n, p) and y, and return the estimator."""
        _fit_elastic_net(self, X, y, sample_weight, float(self.l1_ratio))
        return self
