"""From scikit-learn's conventions to the engine's, and back."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn import get_config
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import process_routing
from sklearn.utils.validation import _check_sample_weight, validate_data

from jaxreg.drivers.driver import PathResult
from jaxreg.models.job import Job


class Sample(NamedTuple):
    """Validated training data."""

    X: Any  # (n, p) float64 or float32, dense or CSR
    y: np.ndarray  # (n,) or (n, T)
    weights: np.ndarray | None  # (n,)

    @property
    def total(self) -> float:
        """The sum of the weights, by which scikit-learn's unscaled penalties are divided."""
        return len(self.y) if self.weights is None else float(self.weights.sum())


class Preset:
    """What the estimators share."""

    def _remember(self, arguments: dict[str, Any]) -> None:
        """Store `__init__`'s arguments untouched, as scikit-learn requires."""
        vars(self).update({k: v for k, v in arguments.items() if k not in ("self", "__class__")})

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.input_tags.sparse, tags.array_api_support = True, False
        return tags


def read_sample(estimator: Any, X: Any, y: Any, weights: Any, **checks: Any) -> Sample:
    """Validate the parameters and the data as scikit-learn does."""
    estimator._validate_params()
    X, y = validate_data(
        estimator, X, y, accept_sparse="csr", dtype=[np.float64, np.float32], **checks
    )
    if weights is not None:
        weights = _check_sample_weight(weights, X, dtype=np.float64)
    return Sample(X, y, weights)


def make_job(
    estimator: Any, sample: Sample, tol: float, penalizes_sum: bool = False, **options: Any
) -> Job:
    """Pose a sample. The estimator's `tol` can only tighten ours."""
    settings = {"fit_intercept": estimator.fit_intercept, "standardize": estimator.standardize}
    settings["lower"] = 0 if getattr(estimator, "positive", False) else None
    tol = min(tol, getattr(estimator, "tol", tol))
    job = Job(sample.X, sample.y, tol, weights=sample.weights, progress=False, **settings | options)
    job.task = replace(job.task, penalizes_sum=penalizes_sum)
    return job


def split_pairs(
    estimator: Any, sample: Sample, params: dict[str, Any], classifier: bool = False
) -> list:
    """Return the (train, test) pairs of the estimator's `cv`, routing `params` to the splitter."""
    routed = {}
    if get_config()["enable_metadata_routing"]:
        routed = process_routing(estimator, "fit", **params)["splitter"]["split"]
    elif params:
        raise ValueError(
            f"Passing {', '.join(params)} to fit needs metadata routing: call "
            "sklearn.set_config(enable_metadata_routing=True)."
        )
    folds = estimator.cv
    if classifier and folds is None:  # no class may be large enough for five
        folds = int(np.clip(np.unique(sample.y, return_counts=True)[1].max(), 2, 5))
    splitter = check_cv(folds, sample.y, classifier=classifier)
    return list(splitter.split(sample.X, sample.y, **routed))


def as_scored(estimator: Any, sample: Sample) -> Sample:
    """Return the sample for the scorer, which under metadata routing may decline the weights."""
    if sample.weights is None or not get_config()["enable_metadata_routing"]:
        return sample
    routed = process_routing(estimator, "fit", sample_weight=sample.weights)["scorer"]["score"]
    return sample._replace(weights=routed.get("sample_weight"))


def store_regression(estimator: Any, sample: Sample, sweeps: list[PathResult], index: Any) -> None:
    """Set the fitted attributes from each target's fit at `index`, which may be one for each."""
    chosen = list(zip(sweeps, np.broadcast_to(index, len(sweeps)), strict=True))
    coef = np.array([sweep.coef[k] for sweep, k in chosen], sample.X.dtype)
    intercept = np.array([sweep.intercept[k] for sweep, k in chosen], sample.X.dtype)
    estimator.coef_ = coef[0] if len(coef) == 1 else coef
    estimator.intercept_ = intercept[0] if sample.y.ndim == 1 else intercept
    if not estimator.fit_intercept:
        estimator.intercept_ = 0.0
    estimator.kkt_ = max(float(sweep.status.kkt[0, k]) for sweep, k in chosen)
