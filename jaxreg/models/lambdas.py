"""The caller's `lambdas`: given values, or a count for an automatic grid."""

from typing import Any, NamedTuple

import numpy as np

from jaxreg.data.values import bounded, is_integer, scalar
from jaxreg.drivers.driver import Driver
from jaxreg.drivers.grid import MAX_LAMBDA

MOST_LAMBDAS = 100_000


class Grid(NamedTuple):
    """A checked request for L lambdas."""

    values: np.ndarray | None  # (L,), or (T, L) with a row for each target; None is automatic
    size: int
    min_ratio: float | None

    def lambdas(self, driver: Driver, l1_ratio: float) -> np.ndarray:
        """Return each target's lambdas (T, L)."""
        if self.values is None:
            return driver.build_grids(l1_ratio, self.min_ratio)
        return np.broadcast_to(self.values, (len(driver.targets), self.size))


def read_lam(lam: Any, y: np.ndarray) -> Grid:
    """Check one lambda, or one for each column of `y`."""
    if y.ndim == 2 and np.shape(lam) == y.shape[1:]:
        return Grid(bounded(lam, "lam", 0, MAX_LAMBDA)[:, None], 1, None)
    return Grid(np.array([scalar(lam, "lam", 0, MAX_LAMBDA)]), 1, None)


def read_lambdas(lambdas: Any, min_ratio: Any, y: np.ndarray) -> Grid:
    """Check a count, a list of values, or a list for each column of `y`."""
    values = None if is_integer(lambdas) else bounded(lambdas, "lambdas", 0, MAX_LAMBDA)
    if values is not None and (values.ndim == 0 or values.shape[:-1] not in ((), y.shape[1:])):
        raise ValueError(f"lambdas must be an integer count or a list of values, not {lambdas!r}.")
    count = int(lambdas) if values is None else values.shape[-1]
    if not 1 <= count <= MOST_LAMBDAS:
        raise ValueError(
            f"The number of lambdas must be between 1 and {MOST_LAMBDAS:,}, but got {count}."
        )
    if min_ratio is None:
        return Grid(values, count, None)
    if values is not None:
        raise ValueError(
            "lambda_min_ratio shapes the automatic grid, so it cannot go with given lambdas."
        )
    ratio = scalar(min_ratio, "lambda_min_ratio", 0, 1)
    if ratio in (0, 1):
        raise ValueError(f"lambda_min_ratio must be above 0 and below 1, but got {ratio:g}.")
    return Grid(None, count, ratio)
