"""Residuals, influence, and tests of a classical model's assumptions."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
lazy import pandas
lazy from scipy.special import chdtrc
lazy from scipy.stats import shapiro

from jaxreg.models import summaries
from jaxreg.models.summaries import Summarized, Summary
from jaxreg.plots.axes import draw_panels
from jaxreg.plots.residuals import PANELS
from jaxreg.stats.residuals import FULL_LEVERAGE, Residuals

MOST_SHAPIRO_ROWS = 5000  # beyond this its p-value is not known to hold
INFLUENTIAL_ROWS = 3
# A dataclass evaluates its annotations, and only an alias puts off the import.
type _Table = pandas.DataFrame


@dataclass(frozen=True, eq=False, repr=False)
class Diagnostics(Summarized):
    """How well a fit's assumptions hold.

    Attributes
    ----------
    table : DataFrame
        For each row with weight: `fitted`, `residual`, `standardized`, `leverage` and
        `cooks_distance`; for `ols` also `studentized`, and for `logit` `deviance_residual`. A row
        that has a coefficient to itself has no standardized residual or distance.
    tests : DataFrame
        The `assumption`, `statistic` and `p_value` of each test. A small p-value speaks against the
        assumption. Independence is tested between neighbouring rows, in the order given.
    rank : int
        The model's number of coefficients.
    """

    table: _Table
    tests: _Table
    rank: int

    def plot(self, ax: Any = None, kind: str | None = None) -> Any:
        """Draw the residuals.

        Parameters
        ----------
        ax : matplotlib Axes, or four of them, optional
            By default those of a new figure.
        kind : {"residuals", "qq", "scale_location", "leverage", "cooks_distance"}, optional
            By default the first four, or the first if `ax` is one Axes.

        Returns
        -------
        matplotlib Axes, or an array of them
        """
        names = list(PANELS)[: None if kind else 4]
        panels = {name: partial(PANELS[name], table=self.table, rank=self.rank) for name in names}
        return draw_panels(panels, ax, kind)

    def _summary(self) -> Summary:
        tests = self.tests.set_index(self.tests.index + " (" + self.tests["assumption"] + ")")
        rows = self.table.nlargest(INFLUENTIAL_ROWS, "cooks_distance")
        return [
            f"Diagnostics of {len(self.table):,} rows",
            "A small p-value speaks against the assumption:",
            summaries.frame(tests[["statistic", "p_value"]]),
            "The most influential rows:",
            summaries.frame(rows[["residual", "standardized", "leverage", "cooks_distance"]]),
        ]


def _independence(errors: np.ndarray) -> dict[str, tuple]:
    n, centred = len(errors), errors - errors.mean()
    lags = np.arange(1, max(min(10, n // 5), 1) + 1)
    correlations = np.array([centred[k:] @ centred[:-k] for k in lags]) / (centred @ centred)
    box = n * (n + 2) * np.sum(correlations**2 / (n - lags))
    return {
        "durbin_watson": ("independence", np.sum(np.diff(errors) ** 2) / (errors @ errors), np.nan),
        "ljung_box": ("independence", box, chdtrc(len(lags), box)),
    }


def _normality(errors: np.ndarray) -> dict[str, tuple]:
    n, z = len(errors), (errors - errors.mean()) / errors.std()
    statistic = n * (np.mean(z**3) ** 2 / 6 + (np.mean(z**4) - 3) ** 2 / 24)
    tests: dict[str, tuple] = {"jarque_bera": ("normality", statistic, chdtrc(2, statistic))}
    if 3 <= n <= MOST_SHAPIRO_ROWS and np.isfinite(statistic):
        tests["shapiro_wilk"] = ("normality", *shapiro(z))
    return tests


def _equal_variance(errors: np.ndarray, columns: np.ndarray) -> dict[str, tuple]:
    """Run Koenker's form of the Breusch-Pagan test, which does not rest on normal errors."""
    squares, centred = errors**2 - np.mean(errors**2), columns - columns.mean(axis=0)
    values, vectors = np.linalg.eigh(centred.T @ centred)
    real = values > 1e-12 * np.vecdot(columns.T, columns.T).max()
    explained = np.sum((squares @ centred @ vectors[:, real]) ** 2 / values[real])
    statistic = len(errors) * explained / (squares @ squares) if real.any() else np.nan
    return {"breusch_pagan": ("equal variance", statistic, chdtrc(real.sum(), statistic))}


@np.errstate(divide="ignore", invalid="ignore", over="ignore")  # an exact fit has nothing to test
def diagnose(rows: Residuals, df_resid: float | None) -> Diagnostics:
    """Diagnose a linear fit with `df_resid`, or else a logistic one."""
    sign, rank, leverage = np.sign(rows.errors), rows.columns.shape[1], rows.leverage
    slack = np.where(leverage > FULL_LEVERAGE, np.nan, 1 - leverage)
    if df_resid is None:
        margin = (1 - 2 * rows.y) * rows.eta
        errors = sign * np.sqrt(rows.weights) * np.exp(margin / 2)
        deviance = sign * np.sqrt(2 * rows.weights * np.logaddexp(0, margin))
        standardized, own, tests = errors / np.sqrt(slack), {"deviance_residual": deviance}, {}
    else:
        errors = np.sqrt(rows.weights) * rows.errors
        errors /= np.hypot.reduce(errors) / np.sqrt(df_resid)
        standardized = errors / np.sqrt(slack)
        own = {"studentized": standardized * np.sqrt((df_resid - 1) / (df_resid - standardized**2))}
        tests = _normality(errors) | _equal_variance(errors, rows.columns)
    table = {"fitted": rows.fitted, "residual": rows.errors, "standardized": standardized} | own
    table |= {"leverage": leverage, "cooks_distance": standardized**2 * leverage / (rank * slack)}
    columns = ["assumption", "statistic", "p_value"]
    found = pandas.DataFrame.from_dict(tests | _independence(errors), "index", columns=columns)
    return Diagnostics(pandas.DataFrame(table, rows.index), found.rename_axis("test"), rank)
