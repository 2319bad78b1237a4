"""Run the command line inside the test's own process."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from jaxreg.cli.main import app


@pytest.fixture(autouse=True)
def workspace(tmp_path, tmp_path_factory, monkeypatch):
    """Work in an empty folder, and keep away from the user's own cache."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAXREG_CACHE", str(tmp_path_factory.getbasetemp() / "programs"))


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def succeed(*arguments):
    run = invoke(*arguments)
    assert run.exit_code == 0, run.stderr
    return run


def refuse(*arguments, status=1):
    """Return the error, which has to be the only output besides progress."""
    run = invoke(*arguments)
    assert (run.exit_code, run.stdout) == (status, "")
    return run.stderr[run.stderr.index("Error: ") :]


def fitted(*arguments):
    return json.loads(succeed("fit", *arguments, "--json").stdout)


def predicted(*arguments):
    text = succeed("predict", *arguments).stdout
    return pd.read_csv(io.StringIO(text), skip_blank_lines=False)


def homes():
    """Return 100 rows of two numbers, three levels and two levels, with a `price` and 3 holes."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "area": rng.uniform(40, 200, 100).round(2),
            "tax": rng.uniform(500, 9000, 100).round(1),
            "town": rng.choice(["Bonn", "Kiel", "Ulm"], 100),
            "garden": rng.choice(["no", "yes"], 100),
        }
    )
    effects = 2 * table["area"] + table["tax"] / 50 + 80 * (table["town"] == "Ulm")
    table["price"] = (effects + rng.normal(0, 30, 100)).round(1)
    table.loc[[3, 50], "area"] = table.loc[7, "town"] = np.nan
    return table
