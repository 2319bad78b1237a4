"""Solve K traced problems along their lambdas, with the loops as `lax.while_loop`."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg.runtime.arrays import map_range
from jaxreg.solvers import ridge
from jaxreg.solvers.chunks import PathInputs
from jaxreg.solvers.config import MAX_STEP_COUNT, SolverConfig
from jaxreg.solvers.newton import MAX_START_KKT, solve_one_lambda
from jaxreg.solvers.null_model import PathStart, fit_unpenalized
from jaxreg.solvers.path import (
    ChunkResult,
    PathState,
    initialize_path_state,
    resize_path_state,
    start_from_guesses,
    update_path_state,
)
from jaxreg.solvers.plans import IterationPlan, PathPlanner
from jaxreg.solvers.problem import Problem, select_problem


class StaticSettings(NamedTuple):
    """What is known while tracing, so that fewer methods need compiling."""

    may_have_zero_lambda: bool
    has_free_column: bool | None  # besides the intercept; None if that is unknown
    l1_ratio: float | None  # 1.0 or 0.0 if it is known to be that
    is_accelerator: bool
    config: SolverConfig


class TracedFits(NamedTuple):
    """Fits at L lambdas, with any leading axes."""

    coef: Array  # (L, d) standardized
    kkt: Array  # (L,)
    converged: Array
    is_valid: Array  # False where there is no optimum
    step_count: Array


def create_fits(coef: Array) -> TracedFits:
    """Return uncertified fits at `coef` (..., L, d)."""
    is_true = jnp.ones(coef.shape[:-1], bool)
    return TracedFits(
        coef,
        jnp.zeros(is_true.shape, coef.dtype),
        ~is_true,
        is_true,
        jnp.zeros(is_true.shape, jnp.int32),
    )


def _store_chunk(fits: TracedFits, result: ChunkResult) -> TracedFits:
    count, lambda_count, _ = fits.coef.shape
    offsets = jnp.arange(result.coef.shape[1])
    chunk = result.chunk
    positions = jnp.where(
        offsets < chunk.count[..., 0], chunk.position[..., 0] + offsets, lambda_count
    )
    problems = jnp.arange(count)[:, None]

    def store_values(values: Array, new_values: Array) -> Array:
        return values.at[problems, positions].set(
            new_values, mode="drop", wrap_negative_indices=False
        )

    columns = (problems[..., None], positions[..., None], result.indices[:, None])
    return fits._replace(
        coef=fits.coef.at[columns].set(result.coef, mode="drop", wrap_negative_indices=False),
        kkt=store_values(fits.kkt, result.kkt[..., 0]),
        converged=store_values(fits.converged, result.converged[..., 0]),
        step_count=store_values(fits.step_count, result.step_count[..., 0]),
    )


def _run_path_loop(
    problem: Problem,
    inputs: PathInputs,
    start: PathStart,
    guesses: Array | None,
    plans: list[IterationPlan],
    config: SolverConfig,
) -> TracedFits:
    """Run one loop for each plan. The paths move to the next when they need more columns."""
    coef_count = problem.null_coef.shape[2]

    def run_iteration(plan: IterationPlan, carry: tuple[PathState, TracedFits]) -> tuple:
        state, fits = carry
        if guesses is not None:
            state = start_from_guesses(problem, inputs, state, guesses, plan, config)
        state, result = update_path_state(problem, inputs, state, plan, config)
        return state, _store_chunk(fits, result)

    def should_continue(plan: IterationPlan, carry: tuple[PathState, TracedFits]) -> Array:
        state = carry[0]
        has_room = (state.ranking.required_count.max() <= plan.size) | (plan is plans[-1])
        return has_room & (state.chunk.position.min() < inputs.lambda_count)

    state = initialize_path_state(problem, inputs, start, plans[0], config)
    fits = create_fits(jnp.zeros((*inputs.lambdas.shape, coef_count), inputs.lambdas.dtype))
    for plan in plans:
        carry = (resize_path_state(state, plan.size, coef_count), fits)
        state, fits = lax.while_loop(
            partial(should_continue, plan), partial(run_iteration, plan), carry
        )
    return fits


def _solve_by_spectrum(
    problem: Problem, inputs: PathInputs, settings: StaticSettings
) -> TracedFits:
    """Solve ridge in closed form, or for another family on the n directions that the rows span."""
    config = settings.config

    def solve_fold(fold: Problem, fold_inputs: PathInputs) -> TracedFits:
        spectrum = ridge.compute_gram_spectrum(fold)
        lambdas = fold_inputs.lambdas[..., None]
        step_count = jnp.zeros(fold_inputs.lambdas.shape, jnp.int32)
        if fold.loss.is_quadratic:
            loadings = ridge.compute_loadings(fold, spectrum, 0)
            coef, certificate = ridge.solve_closed_form(
                fold, spectrum, loadings, lambdas, inputs.tol
            )
        else:
            rotated = ridge.build_rotated_problem(fold, spectrum)
            planner = PathPlanner(
                rotated, 1, lambdas.shape[1], True, settings.is_accelerator, config
            )
            start = PathStart(rotated.null_coef, rotated.null_gradient)
            tighter = fold_inputs._replace(tol=inputs.tol * ridge.ROTATED_TOL_FACTOR)
            fits = _run_path_loop(
                rotated, tighter, start, None, planner.plan_traced_stages(True), config
            )
            coef, certificate = ridge.expand_rotated_solution(
                fold, spectrum, fits.coef, lambdas, inputs.tol
            )
            step_count = fits.step_count
        kkt, converged = certificate.kkt[..., 0], certificate.converged[..., 0]
        return create_fits(coef)._replace(kkt=kkt, converged=converged, step_count=step_count)

    def solve_index(index: Array) -> TracedFits:
        arrays = select_problem((inputs.lambdas, inputs.l1_ratio, inputs.max_iter), index)
        fold_inputs = inputs._replace(lambdas=arrays[0], l1_ratio=arrays[1], max_iter=arrays[2])
        return jax.tree.map(
            lambda values: values[0], solve_fold(select_problem(problem, index), fold_inputs)
        )

    if problem.loss.is_quadratic and len(problem.penalty.l1) == 1:  # they differ in y alone
        return solve_fold(problem, inputs)
    return map_range(jnp, solve_index, len(inputs.lambdas))


def _solve_pending(
    problem: Problem,
    inputs: PathInputs,
    fits: TracedFits,
    is_pending: Array,
    size: int,
    settings: StaticSettings,
    starts_from_previous: bool,
) -> TracedFits:
    """Give each fit that `is_pending` (K, L) to the exact method, one after another."""
    coef_count = fits.coef.shape[2]

    def solve_next(carry: tuple[TracedFits, Array]) -> tuple[TracedFits, Array]:
        fits, is_pending = carry
        index, position = jnp.unravel_index(jnp.argmax(is_pending), is_pending.shape)
        lam = inputs.lambdas[index, position]
        l1_ratio, max_iter, null_coef = select_problem(
            (inputs.l1_ratio, inputs.max_iter, problem.null_coef), index
        )
        uses_previous = starts_from_previous | ~(fits.kkt[index, position] < MAX_START_KKT)
        start = fits.coef[index, jnp.maximum(position - uses_previous, 0)]
        start = jnp.where(
            (lam > 0) & (starts_from_previous | (position >= uses_previous)), start, null_coef
        )
        step_count = fits.step_count[index, position]
        strengths = (lam * l1_ratio, None if settings.l1_ratio == 1 else lam * (1 - l1_ratio))
        max_step_count = jnp.where(lam > 0, max_iter[0, 0, 0] - step_count, MAX_STEP_COUNT)
        fit = solve_one_lambda(problem, index, strengths, start, inputs.tol, max_step_count, size)
        new = TracedFits(
            fit.coef, fit.kkt, fit.converged, ~fit.is_separated, step_count + fit.step_count
        )
        fits = jax.tree.map(lambda values, value: values.at[index, position].set(value), fits, new)
        return fits, is_pending.at[index, position].set(False)

    if size < coef_count:
        is_pending &= (inputs.lambdas > 0) & (jnp.count_nonzero(fits.coef, axis=2) < size)
    return lax.while_loop(lambda carry: carry[1].any(), solve_next, (fits, is_pending))[0]


def _solve_zero_lambdas(
    problem: Problem, inputs: PathInputs, fits: TracedFits, is_zero: Array
) -> TracedFits:
    """Fit the problems that have a lambda of 0 on all their columns, however many there are."""

    def solve_next(carry: tuple[TracedFits, Array]) -> tuple[TracedFits, Array]:
        fits, is_zero = carry
        index = jnp.argmax(is_zero.any(axis=1))
        fold = select_problem(problem, index)
        fit = fit_unpenalized(
            fold, fold.columns.is_usable, fold.null_coef, inputs.tol, fits.coef.shape[2], False
        )
        coef, _, certificate = fit.iterate
        new = TracedFits(
            coef[0],
            certificate.kkt[0, 0],
            certificate.converged[0, 0],
            ~fit.is_separated,
            jnp.int32(0),
        )

        def store_values(values: Array, value: Array) -> Array:
            mask = is_zero[index].reshape(-1, *[1] * (values.ndim - 2))
            return values.at[index].set(jnp.where(mask, value, values[index]))

        return jax.tree.map(store_values, fits, new), is_zero.at[index].set(False)

    return lax.while_loop(lambda carry: carry[1].any(), solve_next, (fits, is_zero))[0]


def _should_use_exact_method(
    problem: Problem, fit_count: int, lambda_count: int, settings: StaticSettings
) -> bool:
    """Return whether the exact method alone, which compiles sooner, is also fast enough."""
    config = settings.config
    size = problem.null_coef.shape[2]
    row_count = size if problem.gram is not None else problem.loss.X.shape[0]
    is_tiny = (
        size <= config.tiny_column_count
        and fit_count <= config.tiny_fit_count
        and fit_count * row_count * size**2 <= config.tiny_operation_count
    )
    # For one lambda of ridge, a Cholesky factor costs far less than a spectrum.
    is_single_ridge = settings.l1_ratio == 0 and lambda_count == 1 and problem.gram is not None
    shares_gram = fit_count > len(problem.penalty.l1)
    return not settings.is_accelerator and (is_tiny or (is_single_ridge and not shares_gram))


def solve_paths(
    problem: Problem,
    inputs: PathInputs,
    start: PathStart,
    guesses: Array | None,
    is_requested: Array,
    settings: StaticSettings,
) -> TracedFits:
    """Solve K problems at the descending lambdas (K, L) that are `is_requested`, which may be 0."""
    config = settings.config
    count, lambda_count = inputs.lambdas.shape
    coef_count = problem.null_coef.shape[2]
    is_zero = is_requested & (inputs.lambdas == 0)
    if _should_use_exact_method(problem, count * lambda_count, lambda_count, settings):
        config.report_method("exact only")
        coef = (
            jnp.broadcast_to(start.coef, (count, lambda_count, coef_count))
            if guesses is None
            else guesses
        )
        return _solve_pending(
            problem, inputs, create_fits(coef), is_requested, coef_count, settings, guesses is None
        )

    # The smallest positive lambda stands in for those of 0, at next to no cost.
    smallest = jnp.min(
        inputs.lambdas, axis=1, keepdims=True, where=inputs.lambdas > 0, initial=jnp.inf
    )
    positive = inputs._replace(
        lambdas=jnp.maximum(inputs.lambdas, jnp.where(jnp.isinf(smallest), 1, smallest))
    )
    planner = PathPlanner(
        problem, count, lambda_count, settings.l1_ratio != 1, settings.is_accelerator, config
    )
    is_pure_ridge = settings.l1_ratio == 0
    if (
        is_pure_ridge
        and not settings.has_free_column
        and ridge.should_use_spectrum(problem, config.max_exact_size)
    ):
        config.report_method("Gram spectrum")
        fits = _solve_by_spectrum(problem, positive, settings)
    else:
        plans = planner.plan_traced_stages(is_pure_ridge)
        if guesses is not None or settings.has_free_column is not False:
            plans = [
                plan for plan in plans if plan.size >= plans[-1].size or plans[-1].is_matrix_free
            ]
        if guesses is not None:
            plans = [plan._replace(uses_continuation=False) for plan in plans[-1:]]
        fits = _run_path_loop(problem, positive, start, guesses, plans, config)

    size = planner.get_exact_size()
    is_pending = is_requested & ~fits.converged & (fits.step_count < inputs.max_iter[..., 0])
    fits = _solve_pending(problem, inputs, fits, is_pending | is_zero, size, settings, False)
    if size < coef_count and settings.may_have_zero_lambda:
        fits = _solve_zero_lambdas(problem, inputs, fits, is_zero)
    return fits
