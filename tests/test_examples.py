"""The examples run, and show what they claim."""

import os
import runpy
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run():
    yield lambda name: runpy.run_path(str(EXAMPLES / f"{name}.py"))
    jax.config.update("jax_enable_x64", False)


def test_batched_grid(run, capsys):
    assert run("batched_grid")["result"].converged
    assert float(capsys.readouterr().out.split()[-1]) > 0.25


def test_bootstrap(run):
    names = run("bootstrap")
    assert names["fits"].converged.all()
    assert names["selected"][2] == 1  # body mass index
    assert names["low"][2] < 5.5 < names["high"][2]
    assert 0.1 < names["selected"][0] < 0.6  # age


def test_robust_loss(run):
    robust, squared = run("robust_loss")["errors"]
    assert robust < 0.5
    assert robust < squared / 4


def test_lasso_layer(run):
    losses = run("lasso_layer")["losses"]
    assert np.mean(losses[-20:]) < 0.15 < 0.5 < losses[0]


def test_influence(run):
    names = run("influence")
    assert_allclose(names["foretold"], names["refitted"], rtol=0.1)


@pytest.fixture
def run_on(run, monkeypatch):
    def with_file(name, file):
        if not (path := Path(os.environ.get("JAXREG_DATA", ""), file)).exists():
            pytest.skip(f"JAXREG_DATA has no {file}")
        monkeypatch.setattr(sys, "argv", [name, str(path)])
        return run(name)

    return with_file


def test_loan_acceptance(run_on, capsys):
    found = run_on("loan_acceptance", "personal_loan.csv")["found"]
    assert found["logit"].confusion.to_numpy().tolist() == [[661, 12], [28, 49]]
    assert capsys.readouterr().out.count("leaves out ['Experience', 'Mortgage']") == 3
    assert min(each.metrics["auc"] for each in found.values()) > 0.94


def test_diabetes_collinearity(run):
    table = run("diabetes_collinearity")["table"]
    assert table["vif"].idxmax() == "s1"
    assert abs(table["ridge"]["s1"]) < 0.1 * abs(table["ols"]["s1"])


def test_penguin_mass(run):
    names = run("penguin_mass")
    pyplot.close("all")
    assert names["test"].p_value < 0.01
    assert names["checks"].tests["p_value"]["shapiro_wilk"] > 0.05


def test_polynomial_overfit(run):
    errors = run("polynomial_overfit")["errors"]
    assert errors["train"].idxmin() == errors["test"].idxmax() == "degree 15"
    assert errors["test"][["degree 15, ridge", "degree 15, lasso"]].max() < 0.45


def test_house_prices(run_on):
    error = run_on("house_prices", "ames.csv.gz")["scores"]["mean"]
    assert error["lasso"] < 0.16 < error["tree"]


def test_bike_demand(run_on):
    error = run_on("bike_demand", "bikeshare.csv")["scores"]["mean"]
    assert error["hour x working day"] < error["tree"] < error["additive"]


def test_breast_cancer(run, capsys):
    found = run("breast_cancer")["found"]
    assert "separated" in capsys.readouterr().out
    assert min(each.metrics["auc"] for each in found.values()) > 0.98


def test_classify_text(run):
    metrics = run("classify_text")["judged"].metrics
    assert metrics["accuracy"] > 0.8 > 0.5 > metrics["baseline_accuracy"]
