"""Ridge through a fold's spectrum: in closed form, or on n rotated columns instead of p."""

from collections.abc import Iterator, Sequence

import numpy as np

from jaxreg.drivers.batches import Batch
from jaxreg.drivers.decomposition import Decomposition
from jaxreg.drivers.path_solver import PathSolver
from jaxreg.drivers.task import Fits, FitStatus, Scores
from jaxreg.runtime.arrays import Array, compute_batch_size, pad_axis
from jaxreg.runtime.compilation import kernel
from jaxreg.solvers.kkt import Certificate
from jaxreg.solvers.null_model import PathStart
from jaxreg.solvers.problem import Problem, stack_problems, take_problems
from jaxreg.solvers.ridge import (
    ROTATED_TOL_FACTOR,
    Spectrum,
    build_rotated_problem,
    compute_loadings,
    expand_rotated_solution,
    solve_closed_form,
)
from jaxreg.solvers.ridge_scores import compute_held_out_squares

# The coefficients that one call makes, so that their certificate stays in the processor's cache.
HOST_CALL_ENTRIES = 2**17
ACCELERATOR_CALL_ENTRIES = 2**25
# Partial fractions are used only if their rounding error is below this share of the scores.
MAX_SCORE_ERROR = 1e-7
ROW_SPECTRUM_REFINEMENT_COUNT = 2

_compute_loadings = kernel("refinement_count")(compute_loadings)
_compute_held_out_squares = kernel()(compute_held_out_squares)
_build_rotated_problem = kernel()(build_rotated_problem)
_stack_problems = kernel()(stack_problems)
_expand_rotated_solution = kernel()(expand_rotated_solution)


@kernel()
def _solve_targets(
    problem: Problem,
    spectrum: Spectrum,
    loadings: Array,
    targets: Array,
    lambdas: Array,
    tol: Array,
) -> tuple[Array, Certificate]:
    problem, loadings = take_problems((problem, loadings), targets)
    return solve_closed_form(problem, spectrum, loadings, lambdas, tol)


def _get_status(certificate: Certificate) -> FitStatus:
    # A decomposition is itself the best factorization, so its rounding floor counts.
    converged = certificate.is_at_floor[..., 0]
    return FitStatus(certificate.kkt[..., 0], converged, np.zeros_like(converged))


def get_loadings(batch: Batch, problem: Problem, decomposition: Decomposition) -> Array:
    """Return the loadings (K, 1, r) of the targets of `problem`."""
    refinement_count = ROW_SPECTRUM_REFINEMENT_COUNT * decomposition.is_from_rows
    return batch.data.executor.run_step(
        _compute_loadings, problem, decomposition.spectrum, refinement_count
    )


def _iterate_closed_forms(
    batch: Batch,
    problems: range,
    problem: Problem,
    spectrum: Spectrum,
    loadings: Array,
    lambdas: np.ndarray,
) -> Iterator[Fits]:
    executor = batch.data.executor
    count, lambda_count = lambdas.shape
    grids = pad_axis(lambdas, executor.round_up(lambda_count, 16, 4), fill_value=1)[..., None]
    max_entries = ACCELERATOR_CALL_ENTRIES if executor.is_accelerator else HOST_CALL_ENTRIES
    size = compute_batch_size(count, max_entries / (grids.shape[1] * batch.data.X.shape[1]))
    for start in range(0, count, size):
        solved = problems[start : start + size]
        targets = np.minimum(start + np.arange(size), count - 1)
        arguments = (problem, spectrum, loadings, targets, grids[targets], batch.data.task.tol)
        coef, certificate = executor.fetch_arrays(executor.run_step(_solve_targets, *arguments))
        index = np.s_[: len(solved), :lambda_count]
        yield Fits(solved, None, coef[index], _get_status(certificate).select_fits(index))


def solve_gaussian_ridge(
    batch: Batch,
    problems: range,
    problem: Problem,
    decomposition: Decomposition,
    lambdas: np.ndarray,
) -> Iterator[Fits]:
    """Solve the targets `problems` of one fold at `lambdas` (K, L)."""
    loadings = get_loadings(batch, problem, decomposition)
    return _iterate_closed_forms(
        batch, problems, problem, decomposition.spectrum, loadings, lambdas
    )


def score_gaussian_ridge(
    batch: Batch, decomposition: Decomposition, lambdas: np.ndarray
) -> Scores | None:
    """Return the targets' held-out squared errors, if partial fractions are accurate."""
    data, executor = batch.data, batch.data.executor
    if not data.X.is_contiguous:
        return None  # the held-out rows would have to be in one dense array
    test = batch.splits[0].test
    size = executor.round_up(len(test), 16, 4)
    rows = pad_axis(data.get_row_positions(test), size)
    shares = pad_axis(data.task.weights[test] / data.task.weights[test].sum(), size)
    grids = lambdas[:1] if np.all(lambdas == lambdas[0]) else lambdas
    loadings = get_loadings(batch, batch.problem, decomposition)
    arguments = (batch.problem, decomposition.spectrum, loadings)
    errors, roundoff = executor.fetch_arrays(
        executor.run_step(_compute_held_out_squares, *arguments, grids, rows, shares)
    )
    if not np.all(roundoff <= MAX_SCORE_ERROR * errors):
        return None
    data.task.config.report_method("partial fractions")
    # A decomposition's rounding counts most at the smallest lambda, which vouches for the rest.
    problems = range(len(batch))
    statuses = [
        fits.status for fits in _iterate_closed_forms(batch, problems, *arguments, lambdas[:, -1:])
    ]
    return Scores(problems, errors, FitStatus(*map(np.concatenate, zip(*statuses, strict=True))))


def solve_rotated_ridge(
    batch: Batch, problems: range, spectra: Sequence[Spectrum], lambdas: np.ndarray
) -> Iterator[Fits]:
    """Solve wide ridge on folds with `spectra` of one size, at `lambdas` (K, L).

    Each solution lies in the span of its fold's rows.
    """
    data, executor = batch.data, batch.data.executor
    data.task.config.report_method("rotated ridge")
    folds = list(zip(map(batch.select_problem, problems), spectra, strict=True))
    rotated = executor.run_step(
        _stack_problems, [executor.run_step(_build_rotated_problem, *fold) for fold in folds]
    )
    null_coef = executor.fetch_arrays(rotated.null_coef)
    solver = PathSolver(data, rotated, PathStart(null_coef, 0 * null_coef), 0.0, lambdas.shape[1])
    fits = solver.solve(lambdas, data.task.tol * ROTATED_TOL_FACTOR, report_progress=False)
    for position, fold in enumerate(folds):
        coef = np.zeros((1, lambdas.shape[1], null_coef.shape[2]))
        coef[0][:, fits.get_indices(position)] = fits.coef[position]
        arguments = (*fold, coef, lambdas[position, None, :, None], data.task.tol)
        coef, certificate = executor.fetch_arrays(
            executor.run_step(_expand_rotated_solution, *arguments)
        )
        yield Fits(problems[position : position + 1], None, coef, _get_status(certificate))
