"""`jaxreg demo`."""

import time

import jax
lazy from sklearn.datasets import load_breast_cancer, load_diabetes

import jaxreg
from jaxreg.cli.cache import warn_if_cache_is_not_private


def run() -> None:
    """Cross-validate a linear and a logistic lasso on scikit-learn's bundled data."""
    warn_if_cache_is_not_private()
    diabetes, cancer = load_diabetes(as_frame=True, scaled=False), load_breast_cancer(as_frame=True)
    problems = [
        ("Diabetes: disease progression after a year", diabetes.data, diabetes.target, "gaussian"),
        ("Breast cancer: diagnosis", cancer.data, cancer.target_names[cancer.target], "binomial"),
    ]
    device = jax.devices()[0]
    print(f"jaxreg {jaxreg.__version__} on device {device} ({device.device_kind})")
    for title, X, y, family in problems:
        print(f"\n{title}; {X.shape[0]} rows x {X.shape[1]} columns", flush=True)
        seconds = []
        for _ in range(2):
            start = time.perf_counter()
            result = jaxreg.cv(X, y, family=family, progress=False)
            seconds.append(time.perf_counter() - start)
        print(result)
        print(f"Time: {seconds[1]:.3f} s, after a first call of {seconds[0]:.1f} s")
