"""Test statistics and their p-values."""

from typing import Any, NamedTuple

import numpy as np
lazy from scipy.special import chdtrc, fdtrc

from jaxreg.models.storage import stored


@stored(statistic="float", p_value="float", df="int", df_resid="optional float", name="text")
class Significance(NamedTuple):
    """A test of some coefficients together.

    Attributes
    ----------
    statistic, p_value : float
    df : int
        How many restrictions are tested.
    df_resid : float or None
        An F test's second degrees of freedom; None for a chi-squared test.
    name : str
    """

    statistic: float
    p_value: float
    df: int
    df_resid: float | None
    name: str

    def __repr__(self) -> str:
        degrees = f"{self.df}" if self.df_resid is None else f"{self.df} and {self.df_resid:.10g}"
        return f"{self.name} = {self.statistic:.5g} on {degrees} df, p = {self.p_value:.3g}"


def _significance(statistic: Any, df: int, df_resid: float | None, name: str) -> Significance:
    statistic = float(np.maximum(statistic, 0)) if df else np.nan
    p_value = chdtrc(df, statistic) if df_resid is None else fdtrc(df, df_resid, statistic)
    return Significance(statistic, float(p_value), int(df), df_resid, name)


def deviance_test(reduced: float, full: float, df: int, df_resid: float | None) -> Significance:
    """Compare two deviances: by F if they are sums of squares with `df_resid`, else by the gap."""
    if df_resid is None:
        return _significance(reduced - full, df, None, "Likelihood ratio")
    with np.errstate(divide="ignore", invalid="ignore"):
        return _significance(np.float64(reduced - full) / df * df_resid / full, df, df_resid, "F")


def wald_test(
    estimate: np.ndarray, noise: np.ndarray, allowed: np.ndarray, df_resid: float | None
) -> Significance:
    """Test that `estimate` (k,), of covariance noise @ noise', is a mix of `allowed` (k, j)."""
    tested = np.linalg.qr(allowed, "complete")[0][:, allowed.shape[1] :].T
    statistic, df = np.sum(np.linalg.lstsq(tested @ noise, tested @ estimate)[0] ** 2), len(tested)
    if df_resid is None:
        return _significance(statistic, df, None, "Robust Wald")
    return _significance(statistic / max(df, 1), df, df_resid, "Robust F")


def information(loglik: Any, rank: Any, n: float) -> dict[str, Any]:
    """Return AIC and BIC. As in statsmodels, the residual variance is not counted in `rank`."""
    return {"aic": 2 * (rank - loglik), "bic": np.log(n) * rank - 2 * loglik}
