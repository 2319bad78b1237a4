"""What the drivers are asked, and what they pass to one another."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from jaxreg.families.base import Family
from jaxreg.solvers.config import SolverConfig, get_solver_config


@dataclass(frozen=True)
class Task:
    """Checked data, and the settings that hold for every lambda and fold."""

    X: Any  # (n, p): a NumPy, JAX or canonical CSR array, `OutOfCoreArray` or `DistributedArray`
    extents: np.ndarray  # (p,) each column's largest magnitude
    names: Sequence[str]  # (p,) for messages
    y: np.ndarray  # (n,), or (n, T) for many targets
    saturated_loss: np.ndarray | None  # (n,) each row's minimum loss, unless that is 0
    weights: np.ndarray  # (n,)
    offset: np.ndarray | None  # (n,)
    penalty_factor: np.ndarray  # (p,)
    family: Family
    standardize: bool
    fit_intercept: bool
    tol: float
    max_iter: int
    # The penalty is added to the sum of the losses, so on less weight lambda is that much larger.
    penalizes_sum: bool = False
    bounds: tuple[np.ndarray, np.ndarray] | None = None  # (p,) each, and admitting 0
    memory_limit: float = np.inf  # bytes on each device
    config: SolverConfig = field(default_factory=get_solver_config)


class Split(NamedTuple):
    """One fold, as row indices."""

    name: str  # for messages
    test: np.ndarray
    train: np.ndarray | None = None  # None is every row outside `test`

    def count_training_rows(self, row_count: int) -> np.ndarray:
        """Return how often the fold trains on each row (n,)."""
        if self.train is not None:
            return np.bincount(self.train, minlength=row_count)
        counts = np.ones(row_count, np.int8)
        counts[self.test] = 0
        return counts


ALL_ROWS = Split("the fit on all rows", np.zeros(0, int))


@dataclass(frozen=True)
class LeaveOneOut(Sequence[Split]):
    """One fold for each of `rows`, made on demand."""

    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        return Split(f"the fold without row {self.rows[index]}", self.rows[[index]])


class FitStatus(NamedTuple):
    """The certificates of some fits. The fields have one shape, with lambdas on the last axis."""

    kkt: np.ndarray
    converged: np.ndarray
    reached_max_iter: np.ndarray

    @staticmethod
    def create_empty(shape: tuple[int, ...]) -> FitStatus:
        """Return the status of fits that have not been made."""
        return FitStatus(np.full(shape, np.nan), np.zeros(shape, bool), np.zeros(shape, bool))

    def select_fits(self, index: Any) -> FitStatus:
        """Index every field."""
        return FitStatus(*(values[index] for values in self))

    def assign_fits(self, index: Any, other: FitStatus) -> None:
        """Write `other` at `index`."""
        for values, new_values in zip(self, other, strict=True):
            values[index] = new_values


class Fits(NamedTuple):
    """K problems x L lambdas, in standardized coefficients."""

    problems: range  # their indices in the batch
    indices: np.ndarray | None  # (K or 1, m) distinct and starting with 0; None is all d in order
    coef: np.ndarray  # (K, L, m)
    status: FitStatus  # (K, L)

    def get_indices(self, position: int) -> np.ndarray:
        """Return the indices (m,) of one problem's coefficients."""
        if self.indices is None:
            return np.arange(self.coef.shape[2])
        return self.indices[position % len(self.indices)]


class Scores(NamedTuple):
    """What is kept of K problems x L lambdas whose coefficients are not needed."""

    problems: range
    held_out: np.ndarray  # (K, L) mean errors
    status: FitStatus  # (K, L or 1)
