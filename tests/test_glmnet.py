"""Paths and CV curves that glmnet computed; glmnet/make.R makes them."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import jaxreg

SAVED = json.loads((Path(__file__).parent / "glmnet" / "results.json").read_text())
SETTINGS = ("family", "l1_ratio", "lower", "upper")


@pytest.mark.parametrize("form", [np.array, sparse.csc_array])
@pytest.mark.parametrize(
    "case", SAVED["cases"], ids=lambda case: "-".join(str(case[k]) for k in SETTINGS if k in case)
)
def test_paths_and_curves(case, form):
    options = {name: case[name] for name in SETTINGS if name in case} | {
        "weights": SAVED["weights"]
    }
    if case["family"] == "poisson":
        options["offset"] = np.log(SAVED["exposure"])
    data = form(np.array(SAVED["X"])), SAVED["y"][case["family"]], SAVED["lambdas"]
    result = jaxreg.cv(*data, SAVED["folds"], tol=1e-10, **options)
    found = np.concatenate([result.path.intercept[..., None], result.path.coef], axis=-1)
    expected = np.moveaxis(case["path"], 0, -2)
    assert_allclose(found, expected, atol=2e-6)
    assert np.array_equal(found[..., 1:] == 0, expected[..., 1:] == 0)
    assert_allclose([result.mean, result.se], [case["mean"], case["se"]], rtol=1e-5)
    if "blends" in case:
        relaxed = jaxreg.cv(*data, SAVED["folds"], relax=True, tol=1e-10, **options)
        curves = relaxed.to_frame().pivot(index="gamma", columns="lambda", values="mean")
        # glmnet puts 1e-5 in the place of a gamma of 0.
        assert_allclose(curves.iloc[:, ::-1], case["blends"], rtol=1e-5)
        # On a grid that halves, gamma 1 ties with gamma 0.5 at the next larger lambda.
        assert relaxed.gamma == curves.min(axis=1).round(9).idxmin()
        blend = relaxed.gamma * expected + (1 - relaxed.gamma) * np.array(case["refits"])
        assert_allclose(relaxed.path.to_frame(), blend, atol=2e-5)
