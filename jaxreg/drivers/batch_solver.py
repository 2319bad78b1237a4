"""Send each lambda of a batch to its method: unpenalized, closed-form ridge or the path loop."""

import itertools
import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from jaxreg.drivers.batches import Batch, build_target_batch
from jaxreg.drivers.decomposition import Decomposition, decompose_fold
from jaxreg.drivers.path_solver import PathSolver
from jaxreg.drivers.ridge import score_gaussian_ridge, solve_gaussian_ridge, solve_rotated_ridge
from jaxreg.drivers.task import Fits, Scores
from jaxreg.drivers.unpenalized import fit_path_start, solve_unpenalized
from jaxreg.runtime.arrays import compute_batch_size
from jaxreg.solvers.null_model import PathStart
from jaxreg.solvers.problem import Problem
from jaxreg.solvers.ridge import should_use_spectrum

MAX_SPECTRA_BYTES = 1e8  # that one thread holds at once


class BatchSolver:
    """Solves a batch of folds, and keeps what a further grid can use."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self._path_solver: PathSolver | None = None
        self._decomposition: tuple[int, float, Decomposition] | None = None

    @cached_property
    def _problem_and_start(self) -> tuple[Problem, PathStart]:
        return fit_path_start(self.batch)

    @property
    def start(self) -> PathStart:
        """Each problem's optimum at infinite lambda, on the host."""
        return self._problem_and_start[1]

    def get_decomposition(self, index: int, min_lambda: float) -> Decomposition:
        """Decompose the fold of one problem, for ridge with lambdas down to `min_lambda`."""
        if self._decomposition is not None:
            known_index, known_lambda, decomposition = self._decomposition
            if known_index == index and known_lambda <= min_lambda:
                return decomposition
        decomposition = decompose_fold(self.batch, index, min_lambda)
        self._decomposition = (index, min_lambda, decomposition)  # one can be as large as X
        return decomposition

    def solve(self, l1_ratio: float, lambdas: np.ndarray) -> Iterator[tuple[slice, Fits | Scores]]:
        """Solve at descending `lambdas` (K, L), and yield fits with the lambdas they belong to.

        Every problem has as many zeros. A later fit replaces an earlier one of the same problem.
        """
        count = np.count_nonzero(lambdas[0])
        if count < lambdas.shape[1]:
            yield from ((slice(count, None), fits) for fits in solve_unpenalized(self.batch))
        if count:
            penalized = self._solve_penalized(l1_ratio, lambdas[:, :count])
            yield from ((slice(count), fits) for fits in penalized)

    def _solve_by_spectrum(self, lambdas: np.ndarray) -> Iterator[Fits | Scores]:
        batch = self.batch
        if not batch.data.family.is_quadratic:
            yield from self._solve_rotated(lambdas)
            return
        for index, grid in enumerate(lambdas[:, None]):
            decomposition = self.get_decomposition(index, grid[0, -1])
            problems = range(index, index + 1)
            yield from solve_gaussian_ridge(
                batch, problems, batch.select_problem(index), decomposition, grid
            )

    def _solve_rotated(self, lambdas: np.ndarray) -> Iterator[Fits]:
        """Solve folds together, as many as have room for their spectra."""
        data = self.batch.data
        max_bytes = min(MAX_SPECTRA_BYTES, data.memory.spare_bytes / data.workers.thread_count / 2)
        size = compute_batch_size(len(lambdas), max_bytes / (8 * math.prod(data.X.shape)))
        for indices in itertools.batched(range(len(lambdas)), size, strict=False):
            spectra = [
                self.get_decomposition(index, lambdas[index, -1]).spectrum for index in indices
            ]
            start = indices[0]
            for _, group in itertools.groupby(spectra, lambda spectrum: len(spectrum.values)):
                equal_spectra = list(group)
                problems = range(start, start + len(equal_spectra))
                yield from solve_rotated_ridge(
                    self.batch, problems, equal_spectra, lambdas[problems]
                )
                start = problems.stop

    def _solve_penalized(self, l1_ratio: float, lambdas: np.ndarray) -> Iterator[Fits | Scores]:
        data = self.batch.data
        if not data.family.is_quadratic:
            _ = self.start  # raises if the unpenalized columns separate the classes
        if l1_ratio == 0 and should_use_spectrum(
            self.batch.problem, data.task.config.max_exact_size
        ):
            for fits in self._solve_by_spectrum(lambdas):
                if not fits.status.converged.all():
                    break  # columns on very different scales, which the path loop preconditions
                yield fits
                data.workers.report_checkpoint(len(fits.problems) * lambdas.shape[1])
            else:
                return
        solver = self._path_solver
        if (
            solver is None
            or solver.l1_ratio != l1_ratio
            or np.any(solver.last_lambdas <= lambdas[:, 0])
        ):
            solver = PathSolver(data, *self._problem_and_start, l1_ratio, lambdas.shape[1])
        self._path_solver = solver
        yield solver.solve(lambdas, data.task.tol)


class TargetSolver(BatchSolver):
    """Solves some targets on one fold of `folds`, whose decomposition they share.

    With `needs_squared_errors_only`, ridge may return held-out scores in place of coefficients.
    """

    def __init__(
        self,
        folds: BatchSolver,
        fold: int,
        targets: range | list[int],
        needs_squared_errors_only: bool = False,
    ) -> None:
        super().__init__(build_target_batch(folds.batch, fold, targets))
        self._folds = folds
        self._fold = fold
        self._needs_squared_errors_only = needs_squared_errors_only

    def get_decomposition(self, index: int, min_lambda: float) -> Decomposition:
        """Return the decomposition of the fold."""
        return self._folds.get_decomposition(self._fold, min_lambda)

    def _solve_by_spectrum(self, lambdas: np.ndarray) -> Iterator[Fits | Scores]:
        batch = self.batch
        decomposition = self.get_decomposition(0, lambdas.min())
        if self._needs_squared_errors_only and (
            scores := score_gaussian_ridge(batch, decomposition, lambdas)
        ):
            yield scores
        else:
            yield from solve_gaussian_ridge(
                batch, range(len(batch)), batch.problem, decomposition, lambdas
            )
