"""`anova`."""

from typing import Any

import numpy as np

from jaxreg.stats.inference import Inference
from jaxreg.stats.significance import Significance, deviance_test
from jaxreg.stats.stepwise import Stepwise

_NOT_NESTED = "The models are not nested: the full one cannot make every column of the reduced one."


def _inference(model: Any, what: str) -> Inference:
    model = model.model if isinstance(model, Stepwise) else model
    if not isinstance(model, Inference):
        raise ValueError(
            f"{what} must come from ols or logit, but it is a {type(model).__name__}. Penalized "
            "fits have no p-values; jaxreg.compare judges those on held-out rows."
        )
    return model


def _names(model: Inference) -> set[str]:
    return set(np.array(["Intercept", *model.feature_names])[model.estimated])


def anova(reduced: Inference, full: Inference) -> Significance:
    """Test whether a model fits better than a smaller one that it contains.

    Parameters
    ----------
    reduced, full : Inference
        Both from `ols` or both from `logit`, on the same rows with the same weights.

    Returns
    -------
    Significance
        `statistic`, `p_value` and `df`, the number of further coefficients. It is an F test for
        `ols` and a likelihood ratio for `logit`, or a Wald test if `full` has HC3 errors.

    Raises
    ------
    ValueError
        If the rows differ, or the models are not nested. A model from a file holds no rows, so its
        nesting is judged by the columns' names.

    Examples
    --------
    >>> import jaxreg
    >>> table = {"x": [0, 1, 2, 3, 4], "y": [0, 2, 3, 9, 17]}
    >>> jaxreg.anova(jaxreg.ols("y ~ x", table), jaxreg.ols("y ~ x + I(x**2)", table))
    F = 20.069 on 1 and 2 df, p = 0.0464
    """
    reduced, full = _inference(reduced, "reduced"), _inference(full, "full")
    if reduced.family != full.family:
        raise ValueError("One model is from ols and one from logit, so neither contains the other.")
    if reduced.fingerprint != full.fingerprint:
        raise ValueError(
            f"The models were not fitted on the same rows, response and weights (they have "
            f"{reduced.n_rows:,} and {full.n_rows:,} rows). If values are missing, drop those rows "
            "once for both."
        )
    if reduced.rank >= full.rank:
        raise ValueError(
            f"The reduced model has {reduced.rank} coefficients and the full one {full.rank}, so "
            "it is not nested in it. The smaller model comes first."
        )
    if full.cov == "classical" and (reduced.sample is None or full.sample is None):
        if not (reduced.schema.named and full.schema.named and _names(reduced) <= _names(full)):
            raise ValueError(
                "The names of their columns do not show that the models are nested, and a saved "
                "file holds no rows to tell by. Fit them again."
            )
        df_resid = full.df_resid if full.is_linear else None
        return deviance_test(reduced.deviance, full.deviance, full.rank - reduced.rank, df_resid)
    rows, columns = full.residuals(), reduced.residuals().columns
    if not rows.spans(columns):
        raise ValueError(_NOT_NESTED)
    return full.against(rows, columns, reduced.deviance)
