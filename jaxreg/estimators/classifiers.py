"""`LogisticRegression` and `LogisticRegressionCV`."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import linear_model
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from jaxreg.data.folds import make_folds
from jaxreg.data.values import bounded, is_integer
from jaxreg.drivers.driver import Driver
from jaxreg.drivers.task import Split
from jaxreg.estimators.common import Preset, Sample, as_scored, make_job, read_sample, split_pairs
from jaxreg.estimators.scoring import first_best, score_folds
from jaxreg.models.fitting import sweep_all_rows
from jaxreg.models.job import Job
from jaxreg.models.lambdas import read_lam
from jaxreg.solvers.config import FIT_TOL, PATH_TOL

_NAMED_RATIOS = {"l1": 1.0, "l2": 0.0}
# Each of these has a second spelling, and they are checked together here.
_CHECKED_HERE = dict.fromkeys(["alpha", "alphas", "l1_ratio", "l1_ratios"], "no_validation")


def _or_default(value: Any, default: Any) -> Any:
    """Read a parameter for which scikit-learn has a word that means "not set"."""
    return default if isinstance(value, str) and value in ("warn", "deprecated") else value


def _pose(estimator: Any, sample: Sample, tol: float) -> tuple[Job, Sample]:
    """Set `classes_`. Returns the job, and the sample with the classes' weights in its own."""
    check_classification_targets(sample.y)
    estimator.classes_, codes = np.unique(sample.y, return_inverse=True)
    X, y, weights = sample
    if estimator.class_weight is not None:
        by_class = compute_class_weight(
            estimator.class_weight, classes=estimator.classes_, y=y, sample_weight=weights
        )
        weights = by_class[codes] * (1 if weights is None else weights)
    many = len(estimator.classes_) > 2
    options: dict[str, Any] = {"family": "multinomial" if many else "binomial"}
    if _penalizes_intercept(estimator):
        constant = np.full((len(y), 1), _or_default(estimator.intercept_scaling, 1))
        X = sparse.hstack([X, constant]) if sparse.issparse(X) else np.hstack([X, constant])
        options["fit_intercept"] = False
    posed = Sample(X, y, weights)
    # With more classes, a looser fit misses the seven digits that scikit-learn's checks ask for.
    job = make_job(estimator, posed, FIT_TOL if many else tol, penalizes_sum=True, **options)
    estimator.classes_ = job.data.classes  # a class without weight can never be predicted
    return job, sample._replace(weights=weights)


def _penalizes_intercept(estimator: Any) -> bool:
    return estimator.solver == "liblinear" and estimator.fit_intercept


def _with_intercept_last(estimator: Any, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
    """Join fits as (..., p + 1), undoing the constant column that stands for liblinear's."""
    if _penalizes_intercept(estimator):
        coef, intercept = (
            coef[..., :-1],
            coef[..., -1] * _or_default(estimator.intercept_scaling, 1),
        )
    return np.concatenate([coef, intercept[..., None]], axis=-1)


def _store(estimator: Any, fit: np.ndarray, dtype: Any) -> None:
    fit = np.atleast_2d(fit).astype(dtype)
    estimator.coef_, estimator.intercept_ = fit[:, :-1].copy(), fit[:, -1].copy()


def _l1_ratios(penalty: str | None, given: Any) -> list[float]:
    """Read both spellings of the penalty; a named one overrules the ratios."""
    if penalty in _NAMED_RATIOS:
        return [_NAMED_RATIOS[penalty]]
    if _or_default(penalty, None) not in (None, "elasticnet"):
        raise ValueError(f'penalty must be "l1", "l2", "elasticnet" or None, not {penalty!r}.')
    if given is None and penalty == "elasticnet":
        raise ValueError("l1_ratio must be specified when penalty is elasticnet.")
    return np.atleast_1d(bounded(0 if given is None else given, "l1_ratio", 0, 1)).tolist()


def _read_Cs(given: Any, alphas: Any) -> np.ndarray:
    """Read `Cs`, or else `alphas`, which are their inverses."""
    given = _or_default(given, 10)
    if alphas is not None and is_integer(given) and given == 10:
        with np.errstate(divide="ignore"):
            given = alphas if is_integer(alphas) else 1 / np.asarray(alphas, float)
    elif alphas is not None and not (is_integer(alphas) and alphas == 10):
        raise ValueError("Set either Cs or alphas, not both.")
    Cs = np.logspace(-4, 4, given) if is_integer(given) else np.asarray(given, float)
    if Cs.ndim != 1 or not Cs.size or not np.all(Cs > 0):
        raise ValueError("Cs or alphas must be a count or a list of positive numbers.")
    return Cs


def _read_strength(C: Any, alpha: Any) -> float:
    """Return the strength of the penalty on the summed loss: 1 / `C`, or else `alpha`."""
    C = _or_default(C, 1)
    if C != 1 and alpha not in (None, 1):
        raise ValueError("Set either C or alpha, not both.")
    return 1 / C if C != 1 or alpha is None else float(bounded(alpha, "alpha", 0, np.inf))


class LogisticRegression(Preset, linear_model.LogisticRegression):
    """Logistic regression. `C` is the inverse strength of the penalty on the summed loss.

    Parameters
    ----------
    alpha : float, optional
        `1 / C`, in its place.
    standardize : bool, default False
        Penalize the coefficients of standardized columns.
    **others
        As for `sklearn.linear_model.LogisticRegression`.
        `tol` can only tighten the fit, and every `solver` takes every penalty. Only "liblinear"
        differs from the rest: it penalizes the intercept.
    """

    _parameter_constraints = linear_model.LogisticRegression._parameter_constraints | _CHECKED_HERE

    def __init__(
        self,
        penalty: str | None = "deprecated",
        *,
        C: float = 1.0,
        alpha: float | None = None,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        random_state: Any = None,
        solver: str = "auto",
        max_iter: int = 100,
        verbose: int = 0,
        n_jobs: int | None = None,
        warm_start: bool = False,
        standardize: bool = False,
    ) -> None:
        self._remember(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit on X (n, p) and y, and return the estimator."""
        job, sample = _pose(self, read_sample(self, X, y, sample_weight), FIT_TOL)
        (l1_ratio,) = _l1_ratios(self.penalty, self.l1_ratio)
        lam = 0.0 if self.penalty is None else _read_strength(self.C, self.alpha) / sample.total
        (sweep,) = sweep_all_rows(job, l1_ratio, read_lam(lam, sample.y))
        job.warn_if_unconverged({l1_ratio: [sweep]})
        _store(self, _with_intercept_last(self, sweep.coef, sweep.intercept)[0], sample.X.dtype)
        self.n_iter_, self.kkt_ = np.ones(1, np.int32), float(sweep.status.kkt[0, 0])
        return self


class LogisticRegressionCV(Preset, linear_model.LogisticRegressionCV):
    """Logistic regression, with `C` and the l1 ratio chosen by the mean of the folds' scores.

    Parameters
    ----------
    alphas : int or array-like, optional
        `1 / Cs` or their count, in their place.
    standardize : bool, default False
        Penalize the coefficients of standardized columns.
    **others
        As for `sklearn.linear_model.LogisticRegressionCV`.
        `tol` can only tighten the fit, and every `solver` takes every penalty. Only "liblinear"
        differs from the rest: it penalizes the intercept.
    """

    _parameter_constraints = (
        linear_model.LogisticRegressionCV._parameter_constraints | _CHECKED_HERE
    )
    l1_ratio_: Any
    alpha_: Any
    _C_: Any

    def __init__(
        self,
        *,
        Cs: Any = 10,
        alphas: Any = None,
        l1_ratios: Any = "warn",
        cv: Any = None,
        penalty: str = "deprecated",
        scoring: Any = "warn",
        dual: bool = False,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        class_weight: Any = None,
        random_state: Any = None,
        solver: str = "auto",
        max_iter: int = 100,
        verbose: int = 0,
        n_jobs: int | None = None,
        refit: bool = True,
        use_legacy_attributes: Any = "deprecated",
        standardize: bool = False,
    ) -> None:
        self._remember(locals())

    @property
    def C_(self) -> Any:
        """The chosen `C`."""
        return self._C_

    @property
    def Cs_(self) -> np.ndarray:
        """The `Cs` that were tried."""
        return self._Cs_

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit on X (n, p) and y, and return the estimator."""
        sample = read_sample(self, X, y, sample_weight, ensure_min_samples=2)
        job, sample = _pose(self, sample, PATH_TOL)
        given = _or_default(self.l1_ratios, None)
        ratios = _l1_ratios(self.penalty, given)
        Cs = _read_Cs(self.Cs, self.alphas)
        pairs = split_pairs(self, sample, params, classifier=True)
        splits = make_folds(job.data, pairs, None, None)
        ascending, places = np.unique(Cs, return_inverse=True)
        with job.running(0) as (prepared, _):
            driver = Driver(prepared, splits, len(ascending))
            found = [driver.fit_folds(ratio, 1 / (ascending * sample.total)) for ratio in ratios]
        job.warn_if_unconverged({r: own[0] for r, own in zip(ratios, found, strict=True)}, splits)

        # Folds x Cs x l1 ratios x classes, of which two make one row.
        paths = np.stack([_with_intercept_last(self, *own[1:])[0][:, places] for own in found], 2)
        paths = paths.reshape(*paths.shape[:3], -1, paths.shape[-1])
        flat = np.moveaxis(paths.reshape(len(splits), -1, *paths.shape[3:]), 2, 0)
        scores = self._score_folds(sample, splits, flat, product(Cs, ratios))
        best = first_best(scores.sum(axis=0) if self.refit else scores)
        index, ratio = np.unravel_index(best, paths.shape[1:3])
        if self.refit:
            (sweep,) = found[ratio][0]
            fit = _with_intercept_last(self, sweep.coef, sweep.intercept)[places[index]]
        else:
            fit = flat[:, np.arange(len(splits)), best].mean(axis=1)
        _store(self, fit, np.float64)
        self._Cs_, self.alphas_ = Cs, 1 / Cs
        self.l1_ratios_ = np.array([None] if given is None else ratios)
        self._C_, self.l1_ratio_ = float(Cs[index].mean()), float(np.array(ratios)[ratio].mean())
        self.alpha_ = float(self.alphas_[index].mean())
        paths = paths if self.fit_intercept else paths[..., :-1]
        self._store_search(paths, scores.reshape(paths.shape[:3]), has_ratios=given is not None)
        return self

    def _score_folds(
        self, sample: Sample, splits: Sequence[Split], fits: np.ndarray, settings: Iterable[tuple]
    ) -> np.ndarray:
        """Score `fits` (rows, K, S, p + 1) at S `settings` of C and the l1 ratio, as (K, S)."""
        models = [LogisticRegression(C=C, l1_ratio=ratio) for C, ratio in settings]
        for model in models:  # a scorer may read either
            model.alpha = 1 / model.C
        models[0].classes_ = self.classes_
        scoring = "accuracy" if self.scoring in (None, "warn") else self.scoring
        coef, intercept = fits[..., :-1], fits[..., -1]
        return score_folds(models, scoring, as_scored(self, sample), splits, coef, intercept)

    def _store_search(self, paths: np.ndarray, scores: np.ndarray, has_ratios: bool) -> None:
        """Lay out `paths` (K, Cs, ratios, rows, columns) and `scores` as scikit-learn does."""
        self.scores_: Any
        self.coefs_paths_: Any
        if self.use_legacy_attributes in (False, "deprecated"):
            self.coefs_paths_, self.scores_ = paths.swapaxes(1, 2), scores.swapaxes(1, 2)
            self.n_iter_ = np.ones_like(self.scores_, np.int32)
            return
        if not has_ratios:
            paths, scores = paths[:, :, 0], scores[:, :, 0]
        labels = self.classes_[-paths.shape[-2] :]
        self.coefs_paths_ = dict(zip(labels, np.moveaxis(paths, -2, 0), strict=True))
        self.scores_ = dict.fromkeys(labels, scores)
        self.n_iter_ = np.ones_like(scores[None], np.int32)
        ratio = self.l1_ratio_ if has_ratios or not self.refit else None
        self._C_, self.alpha_, self.l1_ratio_ = (
            np.array([own] * len(labels)) for own in (self._C_, self.alpha_, ratio)
        )
