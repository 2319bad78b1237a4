"""`vif`."""

from typing import Any

import numpy as np
lazy import pandas

from jaxreg.data.dataset import read_weights
from jaxreg.data.design import as_matrix
from jaxreg.data.freezing import Recipe
from jaxreg.data.sources import read_sources
from jaxreg.data.tables import as_table
from jaxreg.stats.regressions import classical_job, prepare_subsets


def vif(X: Any, data: Any = None, *, weights: Any = None, missing: str = "raise") -> pandas.Series:
    """Return how many times each coefficient's variance is inflated by the other columns.

    That is 1 / (1 - R2), where R2 is from regressing the column on the others and an intercept.

    Parameters
    ----------
    X : array or table of shape (n, p), or a formula
        Categories are coded as for `ols`.
    data : table, optional
        The formula's table.
    weights, missing
        As for `ols`.

    Returns
    -------
    Series
        By column. It is ``inf`` for every column that the others determine, constants included.

    Examples
    --------
    >>> import jaxreg
    >>> jaxreg.vif({"a": [0, 1, 2, 3], "b": [0, 2, 1, 3]}).round(2).to_dict()
    {'a': 2.78, 'b': 2.78}
    """
    if not isinstance(X, str):
        if data is not None:
            raise ValueError("vif takes only X, or a formula and its table.")
        data = np.zeros(len(as_matrix(X) if (table := as_table(X)) is None else table))
    sources = read_sources(X, data, {"weights": weights}, Recipe(True, True), missing)
    # A formula's response may be labels, and plays no part.
    shares, y = read_weights(sources.reader, weights)[0], np.zeros(sources.reader.n)
    options = {"weights": shares, "fit_intercept": sources.intercept}
    job = classical_job(sources.design.values, y, "gaussian", options)
    with prepare_subsets(job) as subsets:
        root = subsets.data.workers.run_job(lambda: subsets.compute_root(subsets.null_point))
        span = subsets.compute_span(root, subsets.is_usable)
    inflation = np.where(span.is_kept, np.sum(span.basis.coefficients**2, axis=1), np.inf)
    if (span.mask & ~span.is_kept).any():
        kept = np.flatnonzero(span.is_kept)
        inflation[kept[span.compute_changes(list(kept[:, None])).rank_changes == 0]] = np.inf
    names = pandas.Index(sources.design.names, name="feature")
    return pandas.Series(inflation[: len(names)], names, name="vif")
