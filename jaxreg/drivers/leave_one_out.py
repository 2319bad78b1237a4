"""Leave-one-out: from leverages where they are exact, and by refitting where they are not."""

import logging
from collections.abc import Sequence

import numpy as np

from jaxreg.drivers.batch_solver import TargetSolver
from jaxreg.drivers.driver import Driver, PathResult
from jaxreg.drivers.prepared_data import PreparedData
from jaxreg.drivers.ridge import get_loadings
from jaxreg.drivers.row_errors import RowError
from jaxreg.drivers.task import FitStatus, LeaveOneOut
from jaxreg.families.base import Response
from jaxreg.runtime.arrays import Array, compute_batch_size, pad_axis
from jaxreg.runtime.compilation import kernel
from jaxreg.solvers.problem import Problem
from jaxreg.solvers.ridge import should_use_spectrum
from jaxreg.solvers.ridge_scores import compute_leave_one_out

# A leverage is used only if its rounding error is below this share of what it is needed for.
MAX_LEVERAGE_ERROR = 1e-7
# Refits are announced when there are this many, or when they read this many entries of X.
MIN_ANNOUNCED_REFITS = 1000
MIN_ANNOUNCED_ENTRIES = 2e8
MAX_BLOCK_ENTRIES = 2**22  # of the errors, or of the shrinkage factors under unequal weights


@kernel("error")
def _compute_errors(
    problem: Problem, rows: Array, arguments: tuple, error: RowError
) -> tuple[Array, Array]:
    spectrum, loadings, lambdas, remaining_share, spans_rows = arguments
    residuals, margin = compute_leave_one_out(
        problem, spectrum, loadings, lambdas, rows, remaining_share, spans_rows
    )
    response = Response(problem.loss.response.y[:, rows], None, None).expand_axes()
    return error(problem.loss.family, response, response.y - residuals[:, :, None])[
        :, :, 0
    ].mT, margin


def _compute_remaining_shares(weights: np.ndarray) -> np.ndarray:
    """Return 1 - weights / sum(weights) without its cancellation; one value if all are equal."""
    before, after = (np.append(0, np.cumsum(ordered[:-1])) for ordered in (weights, weights[::-1]))
    shares = (before + after[::-1]) / weights.sum()
    return np.asarray(shares[weights.argmax()]) if np.ptp(weights[weights > 0]) == 0 else shares


class LeaveOneOutDriver(Driver):
    """A driver for one fold per row. It fits all rows itself, and leaves refits to others."""

    def __init__(
        self, data: PreparedData, splits: LeaveOneOut, lambda_count: int, error: RowError | None
    ) -> None:
        super().__init__(data, [], lambda_count, error)
        self._rows = splits.rows
        self._has_announced = False

    def _can_use_leverages(self, l1_ratio: float) -> bool:
        task = self.data.task
        return (
            l1_ratio == 0
            and task.family.is_quadratic
            and not task.standardize
            and self.error is not None
            and self.data.row_positions is None
            and should_use_spectrum(self.all_rows.batch.problem, task.config.max_exact_size)
        )

    def _solve_descending(
        self, l1_ratio: float, grids: dict[int, np.ndarray], gammas: Sequence[float]
    ) -> list[dict[int, PathResult]]:
        rows = self._rows
        if not self._can_use_leverages(l1_ratio):
            return self._create_refit_driver(rows).solve_relaxed(l1_ratio, grids, gammas)
        self.data.task.config.report_method("leverages")
        errors, inexact = self._compute_from_leverages(grids)
        (results,) = super()._solve_descending(l1_ratio, grids, gammas)
        refits = (
            self._create_refit_driver(rows[inexact]).solve_grids(l1_ratio, grids)
            if len(inexact)
            else None
        )
        for (target, result), held_out in zip(results.items(), errors, strict=True):
            # A fold from leverages is the full fit in another form, and shares its certificate.
            shape = (1 + len(rows), len(result.lambdas))
            status = FitStatus(*(np.broadcast_to(values, shape) for values in result.status))
            if refits is not None:
                status = FitStatus(*(values.copy() for values in status))
                status.assign_fits(1 + inexact, refits[target].status.select_fits(np.s_[1:]))
                held_out[inexact] = refits[target].held_out
            results[target] = result._replace(status=status, held_out=held_out)
        return [results]

    def _compute_from_leverages(
        self, grids: dict[int, np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the folds' errors (T, K, L), and the folds where rounding may have spoilt them."""
        data, rows, solver = self.data, self._rows, self.all_rows
        executor, workers = data.executor, data.workers
        decomposition = workers.run_job(lambda: solver.get_decomposition(0, 0.0))
        shares = (
            np.ones(()) if data.task.penalizes_sum else _compute_remaining_shares(data.task.weights)
        )
        targets = list(grids)
        lambda_count = len(grids[targets[0]])
        errors = np.empty((len(targets), len(rows), lambda_count))
        is_inexact = np.zeros(len(rows), bool)
        row_entries = lambda_count * (len(decomposition.spectrum.values) if shares.ndim else 1)
        block_size = compute_batch_size(
            len(rows), min(data.X.dense_block_rows, MAX_BLOCK_ENTRIES / row_entries)
        )
        has_one_grid = all(np.array_equal(lambdas, grids[targets[0]]) for lambdas in grids.values())
        max_group_size = MAX_BLOCK_ENTRIES / (block_size * lambda_count) if has_one_grid else 1
        group_size = compute_batch_size(len(targets), max_group_size)

        def score_targets(first: int) -> None:
            group = targets[first : first + group_size]
            batch = solver.batch if len(self.targets) == 1 else TargetSolver(solver, 0, group).batch
            loadings = get_loadings(batch, batch.problem, decomposition)

            def score_rows(start: int) -> None:
                positions = np.s_[start : start + block_size]
                count = len(rows[positions])
                block = pad_axis(rows[positions], block_size, fill_value=rows[0])
                remaining = shares[block] if shares.ndim else shares
                spans_rows = np.bool_(decomposition.spans_rows)
                arguments = (
                    decomposition.spectrum,
                    loadings,
                    grids[group[0]],
                    remaining,
                    spans_rows,
                )
                values, margin = executor.fetch_arrays(
                    executor.run_step(_compute_errors, batch.problem, block, arguments, self.error)
                )
                errors[first : first + group_size, positions] = values[:, :count]
                is_exact = margin[:count] * MAX_LEVERAGE_ERROR > decomposition.relative_error
                is_inexact[start + np.flatnonzero(~is_exact)] = True
                workers.report_checkpoint(len(group) * int(is_exact.sum()) * lambda_count)

            workers.map_jobs(score_rows, range(0, len(rows), block_size))

        workers.map_jobs(score_targets, range(0, len(targets), group_size))
        return errors, np.flatnonzero(is_inexact)

    def _create_refit_driver(self, rows: np.ndarray) -> Driver:
        is_long = (
            len(rows) >= MIN_ANNOUNCED_REFITS
            or len(rows) * self.data.task.X.size >= MIN_ANNOUNCED_ENTRIES
        )
        if is_long and not self._has_announced:
            self._has_announced = True
            logging.getLogger("jaxreg").warning(
                "Leave-one-out needs %d refits of the whole path here, which may take long. "
                "folds=10 is much quicker, and so is plain gaussian ridge on a dense X with "
                "standardize=False.",
                len(rows),
            )
        return Driver(self.data, LeaveOneOut(rows), self.lambda_count, self.error)
