"""The automatic grid of lambdas, made from the fit on all rows."""

import numpy as np

from jaxreg.drivers.batch_solver import BatchSolver
from jaxreg.drivers.task import Task
from jaxreg.solvers.ridge import RIDGE_GRID_MARGIN, can_use_spectrum

MAX_LAMBDA = 1e200
# A grid must not end while its ridge part is above this share of a typical eigenvalue.
MAX_FINAL_RIDGE_SHARE = 0.1


def sort_descending(lambdas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct `lambdas` from the largest down, and each one's position among them."""
    negated, positions = np.unique(-lambdas, return_inverse=True)
    return np.abs(negated), positions


def _count_rows(task: Task) -> int:
    return int(np.count_nonzero(task.weights))


def _get_default_ratio(task: Task) -> float:
    return 1e-4 if _count_rows(task) > task.X.shape[1] else 1e-2


def _get_null_curvature(solver: BatchSolver) -> float:
    """Return the intercept-only model's mean curvature in one predictor."""
    return float(solver.batch.summary.scale.free_singular_value[0, 0, 0] ** 2)


def _compute_curvatures(solver: BatchSolver) -> np.ndarray:
    """Return the null Hessian's diagonal for the penalized columns, in the penalty's units."""
    summary, column_count = solver.batch.summary, solver.batch.data.X.shape[1]
    assert summary.penalty.l2 is not None
    l2 = (summary.penalty.l2 * summary.columns.is_usable)[0, 0, :column_count]
    return _get_null_curvature(solver) / l2[l2 > 0]


def _compute_ridge_range(solver: BatchSolver) -> tuple[float, float]:
    if can_use_spectrum(solver.batch.problem, solver.batch.data.task.config.max_exact_size):
        values = solver.get_decomposition(0, 0.0).values * _get_null_curvature(solver)
    else:  # the trace bounds the largest eigenvalue, and the smallest has to be estimated
        values = _compute_curvatures(solver)
        values = np.array([values.sum(), np.median(values) / 10]) if len(values) else values
    if len(values) == 0:
        return 1.0, 1 / RIDGE_GRID_MARGIN
    return values[0] * RIDGE_GRID_MARGIN, values[-1] / RIDGE_GRID_MARGIN


def _estimate_typical_eigenvalue(solver: BatchSolver) -> float:
    curvatures = _compute_curvatures(solver)
    return np.median(curvatures) * max(1, len(curvatures) / _count_rows(solver.batch.data.task))


def build_automatic_grid(
    solver: BatchSolver, index: int, l1_ratio: float, count: int, min_ratio: float | None
) -> np.ndarray:
    """Return `count` descending lambdas for problem `index`, which is fitted on all rows."""
    if l1_ratio == 0:
        first, last = _compute_ridge_range(solver)
        return np.geomspace(first, first * min_ratio if min_ratio else last, count)
    entry_strength = float(solver.start.entry_strength[index].max())
    # If no penalized column can enter, every lambda gives the same fit.
    first = min(entry_strength / l1_ratio, MAX_LAMBDA) or 1.0
    last = first * (min_ratio or _get_default_ratio(solver.batch.data.task))
    final_ridge = last * (1 - l1_ratio)
    if min_ratio or not entry_strength or not final_ridge:
        return np.geomspace(first, last, count)
    if final_ridge <= MAX_FINAL_RIDGE_SHARE * _estimate_typical_eigenvalue(solver):
        return np.geomspace(first, last, count)
    ridge_first, ridge_last = _compute_ridge_range(solver)
    # Above ridge's own range nothing changes, so one step crosses it.
    return np.append(first, np.geomspace(min(first, ridge_first), min(last, ridge_last), count)[1:])


def compute_equal_penalty_lambda_min(solver: BatchSolver, index: int, l1_ratio: float) -> float:
    """Return where a grid must end to penalize its columns as lightly as if all were alike.

    Unequal scales or penalty factors let one column set the grid, which can then end before the
    others enter. Returns inf if no column has an L1 penalty.
    """
    summary, task = solver.batch.summary, solver.batch.data.task
    is_penalized = (summary.columns.is_usable & ~summary.is_free)[0, 0]
    entry_strength = solver.start.entry_strength[index, 0, is_penalized]
    if not entry_strength.any():
        return np.inf
    l1 = summary.penalty.l1[0, 0, is_penalized]
    # Among many columns, waiting for the very last would mean interpolating the rows.
    is_tall = _count_rows(task) * task.family.predictor_count > len(l1)
    reference = l1.max() if is_tall else np.median(l1)
    return float(np.max(entry_strength * l1) / reference * _get_default_ratio(task)) / l1_ratio
