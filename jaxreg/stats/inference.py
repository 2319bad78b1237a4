"""`Inference`, the result of `ols` and `logit`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
lazy import pandas
lazy from matplotlib.axes import Axes
lazy from scipy.special import ndtr, ndtri, stdtr, stdtrit

from jaxreg.data.reader import RowReader
from jaxreg.data.tables import as_table, has_index
from jaxreg.data.values import one_of, scalar
from jaxreg.errors import listing
from jaxreg.models import summaries
from jaxreg.models.base import Predictor
from jaxreg.models.records import require
from jaxreg.models.storage import stored
from jaxreg.models.summaries import Summary, Text
from jaxreg.plots.coefficients import plot_intervals
from jaxreg.stats.diagnostics import Diagnostics, diagnose
from jaxreg.stats.residuals import Residuals, residuals_of
from jaxreg.stats.sample import Sample
from jaxreg.stats.significance import Significance, deviance_test, information, wald_test

COVARIANCES = ("classical", "hc3")


def _lengths(rows: np.ndarray) -> np.ndarray:
    return np.hypot.reduce(rows, axis=-1, initial=0)


@stored(
    coef="float p",
    intercept="float",
    estimated="bool q",
    cov="text",
    n_obs="float",
    deviance="float",
    null_deviance="float",
    loglik="float",
    has_constant="bool",
    converged="bool",
    kkt="float",
    center="float p",
    whitener="float qk",
    noise="float kk",
    fingerprint="text",
    overall="Significance",
    notes="texts",
)
@dataclass(frozen=True, eq=False, repr=False)
class Inference(Predictor):
    """A fit without a penalty, with its standard errors and tests.

    Attributes
    ----------
    coef : ndarray, shape (p,)
        An aliased column has 0.
    intercept : float
    cov : {"classical", "hc3"}
    overall : Significance
        The test of all predictors together, with `statistic`, `p_value` and `df`.
    loglik : float
    deviance, null_deviance : float
        For `ols` these are sums of squares. The null model is a constant if the columns span one,
        and else 0.
    n_obs : float
        The rows with weight; for `logit`, the sum of their frequencies.
    converged : bool
    kkt : float
    """

    coef: np.ndarray
    intercept: float
    estimated: np.ndarray  # (1 + p,) the intercept, then the columns
    cov: str
    n_obs: float
    deviance: float
    null_deviance: float
    loglik: float
    has_constant: bool
    converged: bool
    kkt: float
    center: np.ndarray  # (p,)
    whitener: np.ndarray  # (1 + p, k): [1, X - center] @ whitener has orthonormal columns
    noise: np.ndarray  # (k, k): the root of the covariance of those columns' coefficients
    fingerprint: str
    overall: Significance
    notes: tuple[str, ...] = ()
    sample: Sample | None = None  # never saved

    def __post_init__(self) -> None:
        fitting = len(self.estimated) == 1 + len(self.coef) and self.estimated.sum() == self.rank
        require(fitting and self.cov in COVARIANCES, "the covariance does not suit the columns")

    @property
    def is_linear(self) -> bool:
        """Whether this came from `ols`."""
        return self.classes is None

    @property
    def rank(self) -> int:
        """The number of estimated coefficients, with the intercept."""
        return len(self.noise)

    @property
    def df_resid(self) -> float:
        """`n_obs` less `rank`."""
        return self.n_obs - self.rank

    @property
    def exact(self) -> bool:
        """Whether the residuals are only rounding, so that errors and tests are NaN."""
        return bool(np.isnan(self.noise).any())

    @property
    def aliased(self) -> list[str]:
        """The columns that earlier ones determine, and that were therefore left out."""
        return [self.schema.feature_names[j] for j in np.flatnonzero(~self.estimated[1:])]

    @property
    def aic(self) -> float:
        """Akaike's criterion, which does not count the residual variance as a parameter."""
        return float(information(self.loglik, self.rank, self.n_obs)["aic"])

    @property
    def bic(self) -> float:
        """Schwarz's criterion, counted like `aic`."""
        return float(information(self.loglik, self.rank, self.n_obs)["bic"])

    def _only_for(self, function: str, name: str) -> None:
        if self.is_linear != (function == "ols"):
            raise AttributeError(f"{name} belongs to a fit by {function}.")

    def _explained(self) -> float:
        return 1 - self.deviance / (self.null_deviance or np.nan)

    @property
    def r2(self) -> float:
        """For `ols`, the share of `null_deviance` that is explained."""
        self._only_for("ols", "r2")
        return self._explained()

    @property
    def adj_r2(self) -> float:
        """For `ols`, `r2` adjusted for the degrees of freedom."""
        return 1 - (1 - self.r2) * (self.n_obs - self.has_constant) / (self.df_resid or np.nan)

    @property
    def sigma(self) -> float:
        """For `ols`, the residual standard error of a row of weight 1."""
        self._only_for("ols", "sigma")
        return float(np.sqrt(self.deviance / (self.df_resid or np.nan)))

    @property
    def pseudo_r2(self) -> float:
        """For `logit`, McFadden's."""
        self._only_for("logit", "pseudo_r2")
        return self._explained()

    def _parameters(self) -> tuple[np.ndarray, Any]:
        return self.coef, self.intercept

    @property
    def _uses_t(self) -> bool:
        return self.is_linear and self.cov == "classical"

    def _quantile(self, level: float) -> float:
        share = (1 + scalar(level, "level", 0, 1)) / 2
        return float(stdtrit(self.df_resid, share) if self._uses_t else ndtri(share))

    def _root(self) -> tuple[pandas.Index, np.ndarray]:
        """Return the coefficients' names, and a root of their covariance with NaN if aliased."""
        root = self.whitener @ self.noise
        root[0] -= self.center @ root[1:]
        root[~self.estimated], first = np.nan, int(not self.estimated[0])
        names = ["Intercept", *self.feature_names]
        return pandas.Index(names[first:], name="feature"), root[first:]

    @property
    def covariance(self) -> pandas.DataFrame:
        """The coefficients' covariance matrix, labelled like `table`."""
        names, root = self._root()
        return pandas.DataFrame(root @ root.T, names, names)

    def to_frame(self, level: float = 0.95) -> pandas.DataFrame:
        """Return `table`, with confidence intervals at any `level`."""
        names, root = self._root()
        coef, error = np.append(self.intercept, self.coef)[-len(names) :], _lengths(root)
        with np.errstate(divide="ignore", invalid="ignore"):  # a robust error can be 0
            statistic, reach = coef / error, self._quantile(level) * error
        tail = -np.abs(statistic)
        p_value = 2 * (stdtr(self.df_resid, tail) if self._uses_t else ndtr(tail))
        columns = {"coef": coef, "std_err": error, "statistic": statistic, "p_value": p_value}
        return pandas.DataFrame(columns | {"ci_low": coef - reach, "ci_high": coef + reach}, names)

    @property
    def table(self) -> pandas.DataFrame:
        """`coef`, `std_err`, `statistic`, `p_value`, and `ci_low` and `ci_high` at 95%, by name."""
        return self.to_frame()

    @property
    def odds_ratios(self) -> pandas.DataFrame:
        """For `logit`, each `odds_ratio` with `ci_low` and `ci_high` at 95%."""
        self._only_for("logit", "odds_ratios")
        table = self.table[["coef", "ci_low", "ci_high"]].rename(columns={"coef": "odds_ratio"})
        with np.errstate(over="ignore"):
            return table.where(table["ci_low"].notna(), axis=0).apply(np.exp)

    def intervals(
        self, X: Any, kind: str = "confidence", level: float = 0.95, weights: Any = None
    ) -> pandas.DataFrame:
        """Predict with intervals.

        Parameters
        ----------
        X
            As for `predict`.
        kind : {"confidence", "prediction"}, default "confidence"
            For the mean response, or with `ols` for a new observation.
        level : float, default 0.95
        weights : array of shape (n,), or the name of a column of X, optional
            The new observations' precision weights; 1 by default.

        Returns
        -------
        DataFrame
            `prediction`, `low` and `high` for each row.
        """
        values, table = self.schema.read(X, None)[0], as_table(X)
        root = self.whitener @ self.noise
        error = _lengths((values - self.center) @ root[1:] + root[0])
        if one_of(kind, "kind", ("confidence", "prediction")) == "prediction":
            if not self.is_linear:
                raise ValueError("A class has no prediction interval; use kind='confidence'.")
            reader = RowReader(table, len(values), has_index(X))
            precision = 1.0 if weights is None else reader.numbers(weights, "weights")
            if np.any(precision <= 0):
                raise ValueError("The weights of new observations must be above 0.")
            error = np.hypot(error, self.sigma / np.sqrt(precision))
        eta, reach = values @ self.coef + self.intercept, self._quantile(level) * error
        ends = self.schema.response(np.column_stack([eta, eta - reach, eta + reach]))
        return pandas.DataFrame(ends, getattr(table, "index", None), ["prediction", "low", "high"])

    def residuals(self) -> Residuals:
        """Return the training rows' working quantities."""
        if self.sample is None:
            raise ValueError(
                "A saved file holds no rows of the data, so this needs the model fitted again."
            )
        level = np.append(self.intercept + self.center @ self.coef, self.coef)
        return residuals_of(self.sample, self.center, level, self.whitener, self.is_linear)

    def against(self, rows: Residuals, columns: np.ndarray, deviance: float) -> Significance:
        """Test against the smaller model on `columns` (n, j), whose `deviance` is known."""
        df_resid = self.df_resid if self.is_linear else None
        if self.cov == "classical" or self.exact:
            own = np.nan if self.exact else self.deviance
            return deviance_test(deviance, own, self.rank - columns.shape[1], df_resid)
        found = rows.coordinates(np.column_stack([rows.eta, columns]))
        return wald_test(found[:, 0], self.noise, found[:, 1:], df_resid)

    def diagnostics(self) -> Diagnostics:
        """Check the model's assumptions on the rows that it was fitted on.

        Returns
        -------
        Diagnostics
            With `table`, `tests` and `plot()`.

        Raises
        ------
        ValueError
            If the model came from a file, which holds no rows.
        """
        df_resid = np.nan if self.exact else self.df_resid
        return diagnose(self.residuals(), df_resid if self.is_linear else None)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the coefficients with 95% intervals; the 30 most significant, if there are more.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default those of a new figure.

        Returns
        -------
        matplotlib Axes
        """
        table = self.table.iloc[int(self.estimated[0]) :][self.estimated[1:]]
        return plot_intervals(ax, table, self._title())

    def _title(self) -> str:
        if self.is_linear:
            return "Least squares"
        return f"Logistic regression, probability of class {self.positive_class!r}"

    def _coefficient_table(self) -> summaries.Table:
        table, letter = self.table, "t" if self._uses_t else "z"
        head = ["", "coef", "std err", letter, "p", "95% low", "95% high"]
        if not self.is_linear:
            table, head = table.assign(odds=self.odds_ratios["odds_ratio"]), [*head, "odds ratio"]
        digits = (5, 5, 4, 3, 5, 5, 4)
        cells = [
            [name, *(summaries.number(*pair) for pair in zip(row, digits, strict=False))]
            for name, row in zip(table.index, table.to_numpy(), strict=True)
        ]
        for j in np.flatnonzero(~self.estimated[1:]) + self.estimated[0]:
            cells[j][1] = "aliased"
        return [head, *cells]

    def _fit_lines(self) -> list[str]:
        fit = f"Pseudo R2 {self._explained():.4f}; deviance {self.deviance:.6g}"
        if self.is_linear:
            fit = f"R2 {self.r2:.4f}, adjusted {self.adj_r2:.4f}; residual error {self.sigma:.5g}"
            fit += f" on {self.df_resid:.10g} df"
        lines = [fit, f"Log-likelihood {self.loglik:.7g}; AIC {self.aic:.7g}; BIC {self.bic:.7g}"]
        if self.overall.df and not self.exact:
            lines.append(f"All predictors together: {self.overall}")
        if self.aliased:
            lines.append(f"Left out, as earlier columns determine them: {listing(self.aliased)}")
        if self.exact:
            lines.append("The fit is exact, so nothing can be tested.")
        if not self.converged:
            lines.append(f"NOT converged: kkt {self.kkt:.1e}")
        return lines

    def _summary(self) -> Summary:
        title = self._title() + " (HC3 errors)" * (self.cov == "hc3")
        rows = summaries.rows_used(self.schema)
        return [title, rows, self._coefficient_table(), *self._fit_lines(), *self.notes]

    def summary(self) -> Text:
        """Return the table and the statistics of the fit as text, which is HTML in a notebook."""
        return Text(self._summary())
