"""Fit a grid of lambdas on all rows and on every fold, for every target."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from jaxreg.drivers.batch_solver import BatchSolver, TargetSolver
from jaxreg.drivers.batches import Batch, build_fold_batch, build_fold_batches, uses_gram_matrices
from jaxreg.drivers.grid import build_automatic_grid, sort_descending
from jaxreg.drivers.prepared_data import PreparedData
from jaxreg.drivers.relaxed import blend_fits, refit_supports
from jaxreg.drivers.row_errors import RowError, compute_deviance, compute_squared_error
from jaxreg.drivers.scoring import compute_held_out_errors, predict_held_out
from jaxreg.drivers.task import ALL_ROWS, Fits, FitStatus, LeaveOneOut, Scores, Split
from jaxreg.runtime.arrays import compute_batch_size

# The folds that are in progress at once on each device, which bounds their memory.
MAX_HOST_FOLDS = 24
MAX_ACCELERATOR_FOLDS = 48
# The targets in a batch. The path loop keeps them in step, and ridge only has to fit in memory.
MAX_HOST_PATH_TARGETS = 24
MAX_ACCELERATOR_PATH_TARGETS = 512
MAX_TARGET_ENTRIES = 2**22

# Takes a batch, its problems' fit numbers (0 is all rows, k + 1 is fold k), lambdas and their fits.
type ResultHandler = Callable[[Batch, np.ndarray, slice, Fits | Scores], None]


class PathResult(NamedTuple):
    """One target's results at L lambdas. A multinomial fit has a class axis after L."""

    lambdas: np.ndarray  # (L,)
    coef: np.ndarray  # (L, p) on all rows, in the data's units
    intercept: np.ndarray  # (L,)
    status: FitStatus  # (1 + K, L): the fit on all rows, then each fold
    held_out: np.ndarray  # (K, L) mean errors, or (held-out rows, L) predictors, fold by fold

    def take_lambdas(self, positions: np.ndarray) -> PathResult:
        """Keep the lambdas at `positions`."""
        if np.array_equal(positions, np.arange(len(self.lambdas))):
            return self
        return PathResult(
            lambdas=self.lambdas[positions],
            coef=self.coef[positions],
            intercept=self.intercept[positions],
            status=self.status.select_fits(np.s_[:, positions]),
            held_out=self.held_out[:, positions],
        )

    def append_lambdas(self, other: PathResult) -> PathResult:
        """Return these results followed by those at further lambdas."""
        return PathResult(
            lambdas=np.concatenate([self.lambdas, other.lambdas]),
            coef=np.concatenate([self.coef, other.coef]),
            intercept=np.concatenate([self.intercept, other.intercept]),
            status=FitStatus(*map(np.hstack, zip(self.status, other.status, strict=True))),
            held_out=np.hstack([self.held_out, other.held_out]),
        )


class Driver:
    """Runs grids on one data set and its folds, and shares the set-up between them."""

    def __init__(
        self,
        data: PreparedData,
        splits: Sequence[Split],
        lambda_count: int,
        error: RowError | None = None,
    ) -> None:
        self.data = data
        self.splits = splits
        self.lambda_count = lambda_count
        self.error = error  # None keeps the held-out predictors
        self.targets = range(len(data.targets))
        fit_count = 1 + len(splits)
        max_count = MAX_ACCELERATOR_FOLDS if data.executor.is_accelerator else MAX_HOST_FOLDS
        max_count *= 1 + len(data.replicas)
        group_size = compute_batch_size(fit_count, max_count)
        self._with_gram = uses_gram_matrices(data, group_size, lambda_count * len(self.targets))
        if not self._with_gram:
            max_count = min(max_count, data.memory.get_max_fold_count(with_gram=False))
        self._group_size = compute_batch_size(fit_count, max_count)
        self._group_start = -1
        self._group_solvers: list[BatchSolver] = []

    def _get_solvers(self, start: int) -> list[BatchSolver]:
        """Set up the group of folds from fit number `start`. Only the latest group is kept."""
        if self._group_start != start:
            self._group_solvers = []
            numbers = range(start, min(start + self._group_size, 1 + len(self.splits)))
            splits = [self.splits[number - 1] if number else ALL_ROWS for number in numbers]
            batches = build_fold_batches(self.data, splits, self._with_gram, self.lambda_count)
            self._group_solvers = list(map(BatchSolver, batches))
            self._group_start = start
        return self._group_solvers

    @property
    def all_rows(self) -> BatchSolver:
        """The solver whose first problem is the fit on all rows."""
        return self._get_solvers(0)[0]

    def _group_targets(
        self, targets: Sequence[int], l1_ratio: float, lambda_count: int
    ) -> list[list[int]]:
        data = self.data
        max_size = MAX_TARGET_ENTRIES // max(data.X.shape)
        if l1_ratio > 0:
            limit = (
                MAX_ACCELERATOR_PATH_TARGETS
                if data.executor.is_accelerator
                else MAX_HOST_PATH_TARGETS
            )
            max_size = min(4 * max_size // min(lambda_count, 10), limit)
        max_size = min(max_size, max(math.ceil(len(targets) / data.workers.thread_count), 8))
        size = compute_batch_size(len(targets), max_size)
        return [list(targets[start : start + size]) for start in range(0, len(targets), size)]

    def map_targets[Result](self, function: Callable[[BatchSolver, int], Result]) -> list[Result]:
        """Return `function(solver, index)` for each target's fit on all rows."""
        solver, workers = self.all_rows, self.data.workers
        if len(self.targets) == 1:
            return [workers.run_job(lambda: function(solver, 0))]

        def apply_to_group(targets: list[int]) -> list[Result]:
            target_solver = TargetSolver(solver, 0, targets)
            return [function(target_solver, index) for index in range(len(targets))]

        groups = workers.map_jobs(apply_to_group, self._group_targets(self.targets, 0, 1))
        return [result for group in groups for result in group]

    def build_grids(self, l1_ratio: float, min_ratio: float | None) -> np.ndarray:
        """Return each target's automatic grid (T, L)."""
        build = partial(
            build_automatic_grid, l1_ratio=l1_ratio, count=self.lambda_count, min_ratio=min_ratio
        )
        return np.array(self.map_targets(build))

    def _run_jobs(
        self, l1_ratio: float, grids: dict[int, np.ndarray], handle_result: ResultHandler
    ) -> None:
        """Solve each target in `grids` at its descending lambdas (L,), with equally many zeros."""
        workers = self.data.workers
        target_groups = self._group_targets(list(grids), l1_ratio, self.lambda_count)

        def solve_batch(solver: BatchSolver, numbers: np.ndarray) -> None:
            lambdas = np.array([grids[target] for target in solver.batch.targets])
            for positions, fits in solver.solve(l1_ratio, lambdas):
                handle_result(solver.batch, numbers, positions, fits)

        def solve_targets(
            solver: BatchSolver, fold: int, number: int, job: int, job_count: int
        ) -> None:
            # A solver of its own keeps this fold's decomposition, whatever other threads do.
            solver = BatchSolver(solver.batch) if number else solver
            if (replica := self.data.get_replica(job)) is not self.data:
                solver = BatchSolver(build_fold_batch(replica, [ALL_ROWS], self._with_gram))
            is_squared_error = number > 0 and self.error in (
                compute_deviance,
                compute_squared_error,
            )
            for targets in target_groups[job::job_count]:
                solve_batch(
                    TargetSolver(solver, fold, targets, is_squared_error),
                    np.full(len(targets), number),
                )

        for start in range(0, 1 + len(self.splits), self._group_size):
            jobs: list[Callable[[], None]] = []
            number = start
            for solver in self._get_solvers(start):
                if len(self.targets) == 1:
                    jobs.append(partial(solve_batch, solver, number + np.arange(len(solver.batch))))
                    number += len(solver.batch)
                    continue
                for fold in range(len(solver.batch)):
                    # Only the fit on all rows makes every coefficient, so threads share it.
                    count = 1 if number else min(workers.thread_count, len(target_groups))
                    jobs += [
                        partial(solve_targets, solver, fold, number, job, count)
                        for job in range(count)
                    ]
                    number += 1
            workers.map_jobs(lambda job: job(), jobs)

    def solve_grids(self, l1_ratio: float, grids: dict[int, np.ndarray]) -> dict[int, PathResult]:
        """Fit and score each target in `grids` at its lambdas (L,), which may come in any order."""
        return self.solve_relaxed(l1_ratio, grids, [1.0])[0]

    def solve_relaxed(
        self, l1_ratio: float, grids: dict[int, np.ndarray], gammas: Sequence[float]
    ) -> list[dict[int, PathResult]]:
        """Like `solve_grids`, for each of the relaxed lasso's `gammas`; 1 is the penalized fit."""
        groups: dict[tuple[int, int], dict[int, np.ndarray]] = {}
        positions = {}
        for target, lambdas in grids.items():
            distinct, positions[target] = sort_descending(lambdas)
            groups.setdefault((len(distinct), int(np.count_nonzero(distinct))), {})[target] = (
                distinct
            )
        results = [dict[int, PathResult]() for _ in gammas]
        for group in groups.values():
            for all_targets, solved in zip(
                results, self._solve_descending(l1_ratio, group, gammas), strict=True
            ):
                all_targets |= solved
        return [
            {target: solved[target].take_lambdas(positions[target]) for target in grids}
            for solved in results
        ]

    def fit_folds(
        self, l1_ratio: float, lambdas: np.ndarray
    ) -> tuple[list[PathResult], np.ndarray, np.ndarray]:
        """Fit distinct, descending `lambdas` (L,) without scoring them, and keep every fold's fits.

        Returns each target's results, and the folds' coefficients (T, K, L, p) and intercepts.
        """
        task = self.data.task
        shape = (len(self.targets), 1 + len(self.splits), len(lambdas))
        intercept = np.empty((*shape, *task.family.class_axis))
        coef = np.empty((*intercept.shape, task.X.shape[1]))
        status = FitStatus.create_empty(shape)

        def store_fits(
            batch: Batch, numbers: np.ndarray, positions: slice, fits: Fits | Scores
        ) -> None:
            assert isinstance(fits, Fits)
            for position, problem in enumerate(fits.problems):
                index = (batch.targets[problem], numbers[problem], positions)
                status.assign_fits(index, fits.status.select_fits(position))
                intercept[index] = batch.write_coefficients(fits, position, coef[index])

        self._run_jobs(l1_ratio, dict.fromkeys(self.targets, lambdas), store_fits)
        no_scores = np.empty((0, len(lambdas)))
        results = [
            PathResult(
                lambdas,
                coef[target, 0],
                intercept[target, 0],
                status.select_fits(target),
                no_scores,
            )
            for target in self.targets
        ]
        return results, coef[:, 1:], intercept[:, 1:]

    def _allocate_results(
        self, grids: dict[int, np.ndarray], score_count: int
    ) -> dict[int, PathResult]:
        """Return empty results whose arrays are the rows of one array for all targets."""
        task = self.data.task
        lambdas = np.array(list(grids.values()))
        target_count, lambda_count = lambdas.shape
        intercept = np.empty((*lambdas.shape, *task.family.class_axis))
        coef = np.empty((*intercept.shape, task.X.shape[1]))
        status = FitStatus.create_empty((target_count, 1 + len(self.splits), lambda_count))
        held_out = np.empty((target_count, score_count, lambda_count))
        return {
            target: PathResult(
                lambdas[row], coef[row], intercept[row], status.select_fits(row), held_out[row]
            )
            for row, target in enumerate(grids)
        }

    def _get_score_offsets(self) -> np.ndarray:
        """Return where each fold's rows of `PathResult.held_out` start, and the total."""
        sizes = np.ones(len(self.splits), int)
        if self.error is None:
            if not isinstance(self.splits, LeaveOneOut):
                sizes = np.array([len(split.test) for split in self.splits], int)
            sizes = sizes * self.data.family.predictor_count
        return np.append(0, np.cumsum(sizes))

    def _solve_descending(
        self, l1_ratio: float, grids: dict[int, np.ndarray], gammas: Sequence[float]
    ) -> list[dict[int, PathResult]]:
        offsets = self._get_score_offsets()
        all_results = [self._allocate_results(grids, offsets[-1]) for _ in gammas]

        def store_fits(
            results: dict[int, PathResult],
            batch: Batch,
            numbers: np.ndarray,
            positions: slice,
            fits: Fits | Scores,
        ) -> None:
            errors = None
            if isinstance(fits, Scores):
                errors = fits.held_out
            elif self.error is not None and numbers[fits.problems].any():
                errors = compute_held_out_errors(batch, fits, self.error)
            for position, problem in enumerate(fits.problems):
                number, result = numbers[problem], results[batch.targets[problem]]
                result.status.assign_fits((number, positions), fits.status.select_fits(position))
                if number and errors is not None:
                    result.held_out[number - 1, positions] = errors[position]
                    continue
                assert isinstance(fits, Fits)
                if number:
                    rows = slice(offsets[number - 1], offsets[number])
                    result.held_out[rows, positions] = predict_held_out(batch, fits, position).T
                else:
                    result.intercept[positions] = batch.write_coefficients(
                        fits, position, result.coef[positions]
                    )

        def store_blends(
            batch: Batch, numbers: np.ndarray, positions: slice, fits: Fits | Scores
        ) -> None:
            refits = (
                refit_supports(batch, fits) if isinstance(fits, Fits) and min(gammas) < 1 else None
            )
            for gamma, results in zip(gammas, all_results, strict=True):
                blend = fits
                if isinstance(fits, Fits) and refits is not None and gamma < 1:
                    blend = blend_fits(fits, refits, gamma)
                store_fits(results, batch, numbers, positions, blend)

        self._run_jobs(l1_ratio, grids, store_blends)
        return all_results
