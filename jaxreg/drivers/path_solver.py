"""The path loop in Python: plan each iteration, collect its fits, and finish the others."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from jaxreg.drivers.prepared_data import PreparedData
from jaxreg.drivers.task import Fits, FitStatus
from jaxreg.runtime.arrays import pad_axis, scatter_columns
from jaxreg.runtime.compilation import kernel
from jaxreg.runtime.interpreter import serialize_threads
from jaxreg.runtime.workers import limit_blas_threads
from jaxreg.solvers.chunks import PathInputs
from jaxreg.solvers.config import MAX_STEP_COUNT
from jaxreg.solvers.newton import MAX_START_KKT, ExactFit, solve_one_lambda
from jaxreg.solvers.null_model import PathStart
from jaxreg.solvers.path import (
    ChunkResult,
    PathState,
    initialize_path_state,
    resize_path_state,
    restart_path_state,
    update_path_state,
)
from jaxreg.solvers.plans import Demand, IterationPlan, PathPlanner
from jaxreg.solvers.problem import Problem

# Idle BLAS threads spin and slow the kernels, so each needs this much work in a loss evaluation.
MIN_BLAS_THREAD_OPERATIONS = 2e8

_initialize_state = kernel("plan", "config")(initialize_path_state)
_resize_state = kernel("size", "coef_count")(resize_path_state)
_solve_one_lambda = kernel("size")(solve_one_lambda)
run_iteration = kernel("plan", "config")(update_path_state)


class _Record(NamedTuple):
    """Consecutive fits of one problem."""

    problem: int
    lambdas: slice
    indices: np.ndarray  # (s,) the columns that some of them use
    coef: np.ndarray  # (lambdas, s)


def _iterate_fits(records: list[_Record], coef_count: int) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the index of each lambda in `records`, and its coefficients (1, 1, d)."""
    for record in records:
        for index, values in enumerate(record.coef, record.lambdas.start):
            yield index, scatter_columns(values[None, None], record.indices[None], coef_count)


class PathSolver:
    """Solves K problems along descending lambdas, and can continue with smaller ones."""

    def __init__(
        self,
        data: PreparedData,
        problem: Problem,
        start: PathStart,
        l1_ratio: float,
        lambda_count: int,
    ) -> None:
        self.l1_ratio = l1_ratio
        self.last_lambdas = np.full(len(start.coef), np.inf)
        self._data = data
        self._problem = problem
        self._start = start
        self._config = data.task.config
        self._max_iter = np.int32(min(data.task.max_iter, MAX_STEP_COUNT))
        self._state: PathState | None = None
        count, is_accelerator = len(start.coef), data.executor.is_accelerator
        self._planner = PathPlanner(
            problem, count, lambda_count, l1_ratio < 1, is_accelerator, self._config
        )

    def _choose_plan(self, demand: Demand, previous_size: int) -> IterationPlan:
        if self._data.executor.is_eager:
            return self._planner.plan_eager_iteration(demand)
        return self._planner.plan_device_iteration(demand, previous_size)

    @contextmanager
    def _share_cores(self, plan: IterationPlan) -> Iterator[None]:
        if not self._data.executor.is_eager:
            yield
            return
        shape = (len(self.last_lambdas), plan.chunk_size, plan.size)
        operation_count = self._problem.fastest_loss.count_operations(shape)
        thread_count = max(int(operation_count / MIN_BLAS_THREAD_OPERATIONS), 1)
        with serialize_threads(), limit_blas_threads(thread_count):
            yield

    def _start_path(self, inputs: PathInputs) -> PathState:
        if self._state is not None:
            return restart_path_state(self._state)
        nonzero_count = int(np.count_nonzero(self._start.coef.any(axis=(0, 1)))) + 1
        plan = self._choose_plan(Demand(nonzero_count, 0, 0), 0)
        return self._data.executor.run_step(
            _initialize_state, self._problem, inputs, self._start, plan, self._config
        )

    def solve(self, lambdas: np.ndarray, tol: float, report_progress: bool = True) -> Fits:
        """Solve at `lambdas` (K, L), which are positive and descend from below the last ones."""
        executor, workers = self._data.executor, self._data.workers
        count, lambda_count = lambdas.shape
        grid = pad_axis(lambdas, executor.round_up(lambda_count, 128), fill_value=1)
        l1_ratio = np.full((1, 1, 1), self.l1_ratio)
        inputs = executor.put_arrays(
            PathInputs(grid, np.int32(lambda_count), l1_ratio, np.float64(tol), self._max_iter)
        )
        status = FitStatus.create_empty(lambdas.shape)
        records: list[_Record] = []
        state = self._start_path(inputs)
        result = None
        while True:
            # One transfer fetches the last results and all that the next plan depends on.
            ranking = state.ranking
            counts = (ranking.required_count, ranking.fixed_count, state.effort.failure_count)
            result, position, counts = executor.fetch_arrays((result, state.chunk.position, counts))
            if result is not None:
                self._collect_chunk(result, status, records)
                workers.report_checkpoint(int(result.chunk.count.sum()) * report_progress)
            if position.min() >= lambda_count:
                break
            demand = Demand(int(counts[0].max()), int(counts[1].min()), int(counts[2].max()))
            plan = self._choose_plan(demand, state.indices.shape[1])
            if not executor.is_eager and plan.size > state.indices.shape[1]:
                state = executor.run_step(_resize_state, state, plan.size, self._planner.coef_count)
            with self._share_cores(plan):
                arguments = (self._problem, inputs, state, plan, self._config)
                state, result = executor.run_step(run_iteration, *arguments)
        self._state = state
        self.last_lambdas = lambdas[:, -1]
        self._finish_exactly(lambdas, tol, status, records)
        return Fits(range(count), *self._join_records(records, count, lambda_count), status)

    def _collect_chunk(
        self, result: ChunkResult, status: FitStatus, records: list[_Record]
    ) -> None:
        for problem in np.flatnonzero(result.chunk.count).tolist():
            count = int(result.chunk.count[problem, 0, 0])
            start = int(result.chunk.position[problem, 0, 0])
            lambdas = slice(start, start + count)
            status.kkt[problem, lambdas] = result.kkt[problem, :count, 0]
            status.converged[problem, lambdas] = result.converged[problem, :count, 0]
            status.reached_max_iter[problem, lambdas] = (
                result.step_count[problem, 0, 0] >= self._max_iter
            )
            coef = result.coef[problem, :count]
            is_used = coef.any(axis=0)
            indices = result.indices[problem % len(result.indices)]
            records.append(_Record(problem, lambdas, indices[is_used], coef[:, is_used]))

    def _finish_exactly(
        self, lambdas: np.ndarray, tol: float, status: FitStatus, records: list[_Record]
    ) -> None:
        """Give each fit that is not certified to the exact method."""
        is_pending = ~status.converged & ~status.reached_max_iter
        for problem in np.flatnonzero(is_pending.any(axis=1)).tolist():
            previous = self._start.coef[problem : problem + 1]
            own_records = [record for record in records if record.problem == problem]
            for index, coef in _iterate_fits(own_records, self._planner.coef_count):
                if not is_pending[problem, index]:
                    previous = coef
                    continue
                # An uncertified point may have diverged, unlike the last lambda's solution.
                start = coef if status.kkt[problem, index] < MAX_START_KKT else previous
                fit = self._solve_exactly(problem, lambdas[problem, index], start, tol)
                if fit is None:
                    continue
                new_status = FitStatus(fit.kkt, fit.converged, fit.step_count >= self._max_iter)
                status.assign_fits((problem, index), new_status)
                indices = np.flatnonzero(fit.coef)
                records.append(
                    _Record(problem, slice(index, index + 1), indices, fit.coef[None, indices])
                )
                previous = fit.coef[None, None]

    def _solve_exactly(
        self, problem: int, lam: float, start: np.ndarray, tol: float
    ) -> ExactFit | None:
        """Solve one lambda from `start` (1, 1, d), unless that needs too many columns."""
        executor, coef_count = self._data.executor, self._planner.coef_count
        size = 2 * np.count_nonzero(start) + 256 if self.l1_ratio else coef_count
        size = min(executor.round_up(int(size), 256), coef_count)
        if size > self._config.max_exact_size:
            return None
        self._config.report_method("exact")
        self._data.workers.report_checkpoint()
        strengths = (lam * self.l1_ratio, lam * (1 - self.l1_ratio) if self.l1_ratio < 1 else None)
        arguments = (self._problem, problem, strengths, start, tol, self._max_iter, size)
        with limit_blas_threads(max(int(size**3 / MIN_BLAS_THREAD_OPERATIONS), 1)):
            return executor.fetch_arrays(executor.run_step(_solve_one_lambda, *arguments))

    def _join_records(
        self, records: list[_Record], count: int, lambda_count: int
    ) -> tuple[np.ndarray | None, np.ndarray]:
        """Return the columns (K or 1, m) that any fit uses, and the coefficients (K, L, m)."""
        coef_count = self._planner.coef_count
        is_shared = self._planner.is_pooled or not self._problem.loss.X.is_contiguous
        is_used = np.zeros((1 if is_shared else count, coef_count), bool)
        is_used[:, 0] = True
        for record in records:
            is_used[record.problem % len(is_used), record.indices] = True
        size = self._data.executor.round_up(int(is_used.sum(axis=1).max()), 512)
        indices = None
        if 2 * size > coef_count:
            size = coef_count
            is_used[:] = True
        else:
            indices = np.argsort(~is_used, axis=1, kind="stable")[:, :size]
        positions = np.cumsum(is_used, axis=1) - 1
        coef = np.zeros((count, lambda_count, size))
        for record in records:
            rows = coef[record.problem, record.lambdas]
            rows[:] = 0
            rows[:, positions[record.problem % len(is_used), record.indices]] = record.coef
        return indices, coef
