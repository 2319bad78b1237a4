"""The path loop of K problems, as one function that advances them by a working-set iteration.

An iteration chooses a working set, builds one quadratic model for each problem's chunk of lambdas,
runs proximal Newton on it, and screens the columns outside it. A problem whose chunk is certified
moves on to its next, whatever the others do. A Python loop or `lax.while_loop` repeats this.
"""

from functools import partial
from typing import NamedTuple, cast

import numpy as np

from jaxreg.runtime.arrays import (
    Array,
    find_largest,
    get_namespace,
    pad_axis,
    run_branch,
    scatter_columns,
    select_tree,
    take_columns,
)
from jaxreg.runtime.interpreter import call_concurrently
from jaxreg.solvers.chunks import (
    LambdaChunk,
    PathInputs,
    compute_extrapolation_weights,
    select_next_chunk,
)
from jaxreg.solvers.config import SolverConfig
from jaxreg.solvers.kkt import PENALTY_UNITS, compute_column_units, compute_residual_norm
from jaxreg.solvers.losses import Hessian, Loss, RowLoss
from jaxreg.solvers.matrix_free import MatrixFreeModel, build_matrix_free_model
from jaxreg.solvers.null_model import PathStart, compute_lambda_max
from jaxreg.solvers.plans import IterationPlan
from jaxreg.solvers.problem import Problem
from jaxreg.solvers.prox_newton import NewtonState, Subproblem, WarmStart, solve_prox_newton
from jaxreg.solvers.schur import SchurModel, build_schur_model
from jaxreg.solvers.working_set import (
    MAX_RATIO,
    Ranking,
    WorkingSet,
    compute_margin,
    move_to_working_set,
    rank_columns,
    select_working_set,
)

SCREENING_ULPS = 32
# The jitter of a Cholesky factor, relative to its diagonal, by bytes of a float.
JITTER = {4: 2e-6, 8: 1e-12}
# Rows where a caller's loss is linear get this share of the curvature, or steps would ignore them.
CURVATURE_FLOOR_SHARE = 1e-5
# An iteration that does not solve its working set has failed, unless it reduced kkt this much.
PROGRESS_FACTOR = 3.0
MAX_POOLED_ITERATION_COUNT = 2
GUESS_ERROR = 0.2  # assumed of a caller's warm start, relative to its coefficients
MAX_ITERATION_COUNT = 200  # for one chunk


class Effort(NamedTuple):
    """Counts (K, 1, 1) for the current chunk."""

    iteration_count: Array
    failure_count: Array  # since the working set was last solved
    step_count: Array


class PathState(NamedTuple):
    """K problems part of the way down their paths."""

    chunk: LambdaChunk
    indices: Array  # (K, m) the last working set; under tracing, d is padding
    start: WarmStart
    has_crossed: Array  # (K, 1, m) the column changed its sign during this chunk
    hessian_weights: Array  # (K, 1, C) the Hessian is taken at this mean of the points
    ranking: Ranking
    effort: Effort


class ChunkResult(NamedTuple):
    """What an iteration found. Only the first `chunk.count` lambdas of a problem are results."""

    chunk: LambdaChunk
    indices: Array  # (K, m)
    coef: Array  # (K, C, m)
    kkt: Array  # (K, C, 1)
    converged: Array  # (K, C, 1)
    step_count: Array  # (K, 1, 1)


def _compute_hessian(loss: Loss, point: Array, state: PathState, plan: IterationPlan) -> Hessian:
    floor_share = 0 if loss.is_quadratic or loss.family.is_builtin else CURVATURE_FLOOR_SHARE  # type: ignore[union-attr]
    compute_own = partial(loss.compute_hessian, point, plan.factor_dtype, floor_share)
    if not plan.may_pool_hessian:
        return compute_own()

    def compute_pooled() -> Hessian:
        assert isinstance(loss, RowLoss)
        xp = get_namespace(point)
        mean_point = point.mean(axis=0, keepdims=True)
        pooled = loss.average_problems().compute_hessian(mean_point, plan.factor_dtype, floor_share)
        count = len(point)
        return Hessian(*(xp.broadcast_to(part, (count, *part.shape[1:])) for part in pooled))

    is_early = state.effort.iteration_count.max() < MAX_POOLED_ITERATION_COUNT
    return run_branch(is_early, compute_pooled, compute_own)


def _build_model(
    subproblem: Subproblem,
    coef: Array,
    working_set: WorkingSet,
    state: PathState,
    plan: IterationPlan,
) -> SchurModel | MatrixFreeModel:
    loss, penalty = subproblem.loss, subproblem.penalty
    if plan.is_matrix_free:
        assert isinstance(loss, RowLoss)
        norm_margin = 1 + state.effort.failure_count.astype(coef.dtype) / 4
        return build_matrix_free_model(loss, penalty, coef, norm_margin)
    return build_schur_model(
        _compute_hessian(loss, state.hessian_weights @ coef, state, plan),
        penalty,
        coef[:, -1:],
        working_set.is_fixed,
        working_set.shift,
        plan.factor_dtype,
        JITTER[plan.factor_dtype.itemsize],
        plan.is_lockstep,
        plan.kernel_size,
    )


def _screen_columns(
    problem: Problem,
    inputs: PathInputs,
    indices: Array,
    newton: NewtonState,
    chunk: LambdaChunk,
    next_chunk: LambdaChunk,
) -> tuple[Array, Array]:
    """Return every column's gradient over its L1 penalty (K, 1, d).

    The first result is an upper bound over this chunk, and the second a forecast for the end of the
    next. A bound below 1 proves that a zero coefficient is optimal.
    """
    coef, evaluation, _ = newton.iterate
    xp = get_namespace(coef)
    size = problem.null_coef.shape[2]
    multiplier = 1 / (chunk.lambdas * inputs.l1_ratio)
    error = None
    if indices.shape[1] == size:
        gradient, factor = scatter_columns(evaluation.gradient * multiplier, indices, size), 1.0
    else:
        loss = problem.fastest_loss
        gradient, factor, eps = call_concurrently(
            loss.count_operations(coef.shape) * size / indices.shape[1],
            partial(loss.compute_screening_gradient, indices, coef, multiplier),
        )
        # The gradient is not centered, which is an error of the intercept's gradient at most.
        error = SCREENING_ULPS * eps * compute_residual_norm(evaluation.value, problem.scale)
        error = (
            (
                error
                + newton.iterate.certificate.max_violation * newton.iterate.certificate.is_at_floor
            )
            * multiplier
        ).max(axis=1, keepdims=True)
    next_end = next_chunk.lambdas[:, -1:]
    weights = (
        compute_extrapolation_weights(chunk.lambdas, next_end, True) * chunk.lambdas.mT / next_end
    )
    extremes = [
        gradient.max(axis=1, keepdims=True),
        gradient.min(axis=1, keepdims=True),
        weights.astype(gradient.dtype) @ gradient,
    ]
    extremes = xp.concatenate(extremes, axis=1) * factor
    if error is not None:
        bound = error * problem.columns.magnitude
        extremes = extremes + bound * xp.asarray([1, -1, 0], coef.dtype)[:, None]
    ratios = problem.penalty.compute_lambda_max(extremes)
    ratios = xp.fmin(ratios, MAX_RATIO) * problem.columns.is_usable
    return xp.maximum(ratios[:, :1], ratios[:, 1:2]), ratios[:, 2:]


def _prepare_iteration(
    problem: Problem,
    inputs: PathInputs,
    state: PathState,
    change: Array,
    next_chunk: LambdaChunk,
    is_done: Array,
    ratio: Array,
    plan: IterationPlan,
    config: SolverConfig,
) -> PathState:
    """Move the problems whose chunk `is_done` (K, 1, 1) to `next_chunk`, and rank the columns.

    `state.start` holds the current points and their objective, and `change` (K, 1, m) is how far
    the last of them moved in this iteration.
    """
    xp = get_namespace(change)
    coef = state.start.coef
    penalty = problem.penalty.take_columns(state.indices)
    penalty = penalty.scale_terms(inputs.l1_ratio, 1 - inputs.l1_ratio if plan.has_ridge else None)
    is_advancing = is_done & (next_chunk.position < inputs.lambda_count)

    # Extrapolate, but stop each coefficient at 0 or a bound.
    last = coef[:, -1:]
    is_linear = problem.loss.is_quadratic
    weights = compute_extrapolation_weights(state.chunk.lambdas, next_chunk.lambdas, is_linear)
    interval = penalty.find_linear_interval(last)
    extrapolated = xp.minimum(xp.maximum(weights @ coef, interval.lower), interval.upper)
    coef = select_tree(is_advancing, extrapolated, coef)
    anchor = select_tree(is_advancing, last, state.start.anchor)
    is_guarded = is_advancing & (not is_linear)
    max_objective = xp.where(is_guarded, 2 * state.start.max_objective, xp.inf)
    # Without a slope to extrapolate along, no sign is known to last.
    change = xp.where(is_advancing, coef[:, -1:] - last, change)
    is_blind = is_advancing & (state.chunk.lambdas[:, :1] == state.chunk.lambdas[:, -1:])
    change = xp.where(is_blind, 3 * last, change)
    has_crossed = state.has_crossed & ~is_done

    is_used = (coef != 0).any(axis=1, keepdims=True) | (anchor != 0) | (penalty.l1 == 0)
    margin = xp.where(has_crossed, 0, compute_margin(coef, change, penalty))
    can_eliminate = xp.ones_like(is_used) if penalty.l2 is None else penalty.l2 == 0
    is_required = problem.columns.is_usable & (problem.penalty.l1 * inputs.l1_ratio == 0)
    ranking = rank_columns(
        state.indices, is_used, margin, can_eliminate, ratio, is_required, plan.is_pooled, config
    )
    return PathState(
        chunk=select_tree(is_done, next_chunk, state.chunk),
        indices=state.indices,
        start=WarmStart(coef, anchor, max_objective),
        has_crossed=has_crossed,
        hessian_weights=xp.where(is_done, 1 / plan.chunk_size, state.hessian_weights),
        ranking=ranking,
        effort=Effort(*(count * ~is_done for count in state.effort)),
    )


def initialize_path_state(
    problem: Problem,
    inputs: PathInputs,
    start: PathStart,
    plan: IterationPlan,
    config: SolverConfig,
) -> PathState:
    """Return the state before the first iteration. `plan.size` must hold the start's support."""
    xp = get_namespace(start.coef)
    count = len(inputs.lambdas)
    is_nonzero = start.coef[:, 0] != 0
    is_nonzero = is_nonzero.any(axis=0, keepdims=True) if plan.is_pooled else is_nonzero
    indices = find_largest(is_nonzero.astype(np.float32), plan.size)
    anchor = xp.broadcast_to(take_columns(start.coef, indices), (count, 1, plan.size))
    if not plan.is_pooled:
        indices = xp.broadcast_to(indices, (count, plan.size))
    lambda_max = compute_lambda_max(start, xp.maximum(inputs.l1_ratio, 1e-3))
    lambdas = xp.maximum(lambda_max, inputs.lambdas[:, :1, None])
    zeros = xp.zeros((count, 1, 1), np.int32)
    chunk = LambdaChunk(xp.broadcast_to(lambdas, (count, plan.chunk_size, 1)), zeros, zeros)
    coef = xp.broadcast_to(anchor, (count, plan.chunk_size, plan.size))
    state = PathState(
        chunk=chunk,
        indices=indices,
        start=WarmStart(coef, anchor, problem.scale.null_value + problem.scale.loss_roundoff),
        has_crossed=xp.zeros(anchor.shape, bool),
        hessian_weights=xp.zeros_like(chunk.lambdas.mT),
        ranking=Ranking(None, None, None, None),
        effort=Effort(zeros, zeros, zeros),
    )
    next_chunk = select_next_chunk(inputs, chunk, plan, config)
    ratio = start.entry_strength / (next_chunk.lambdas[:, -1:] * inputs.l1_ratio)
    ratio = xp.fmin(ratio / config.candidate_ratio, MAX_RATIO) * problem.columns.is_usable
    return _prepare_iteration(
        problem, inputs, state, anchor, next_chunk, zeros == 0, ratio, plan, config
    )


def start_from_guesses(
    problem: Problem,
    inputs: PathInputs,
    state: PathState,
    guesses: Array,
    plan: IterationPlan,
    config: SolverConfig,
) -> PathState:
    """Start each new chunk at its `guesses` (K, L, d), with all columns as the last set."""
    xp = get_namespace(guesses)
    count, _, size = guesses.shape
    positions = state.chunk.position[..., 0] + xp.arange(plan.chunk_size)
    last = xp.minimum(state.chunk.position + state.chunk.count, inputs.lambda_count)[..., 0] - 1
    guessed = guesses[xp.arange(count)[:, None], xp.minimum(positions, last)]
    coef, anchor, has_crossed = (
        scatter_columns(values, state.indices, size)
        for values in (state.start.coef, state.start.anchor, state.has_crossed)
    )
    is_new = state.effort.iteration_count == 0
    coef = xp.where(is_new, guessed, coef)
    indices = xp.broadcast_to(xp.arange(size, dtype=np.int32), (len(state.indices), size))
    start = WarmStart(coef, anchor, xp.full_like(state.start.max_objective, xp.inf))
    state = state._replace(indices=indices, start=start, has_crossed=has_crossed)
    ratio = xp.minimum(state.ranking.priority, MAX_RATIO)[:, None]
    is_done = xp.zeros_like(is_new)
    change = GUESS_ERROR * coef[:, -1:]
    return _prepare_iteration(
        problem, inputs, state, change, state.chunk, is_done, ratio, plan, config
    )


def resize_path_state(state: PathState, size: int, coef_count: int) -> PathState:
    """Pad the last working set to `size`, which is the shape that a compiled iteration keeps."""
    start = state.start
    return state._replace(
        indices=pad_axis(state.indices, size, fill_value=coef_count),
        start=start._replace(coef=pad_axis(start.coef, size), anchor=pad_axis(start.anchor, size)),
        has_crossed=pad_axis(state.has_crossed, size),
    )


def restart_path_state(state: PathState) -> PathState:
    """Return a finished state as the start of a grid of smaller lambdas."""
    zeros = 0 * state.chunk.position
    return state._replace(chunk=LambdaChunk(state.chunk.lambdas, zeros, zeros))


def update_path_state(
    problem: Problem,
    inputs: PathInputs,
    state: PathState,
    plan: IterationPlan,
    config: SolverConfig,
) -> tuple[PathState, ChunkResult]:
    """Run one working-set iteration."""
    xp = get_namespace(state.start.coef)
    chunk = state.chunk
    coef_count = problem.null_coef.shape[2]
    fixed_size = plan.size - plan.border_size
    working_set = select_working_set(state.ranking, plan, config)
    indices = working_set.indices
    carried = xp.concatenate([state.start.coef, state.start.anchor, state.has_crossed], axis=1)
    carried = move_to_working_set(carried, state.indices, indices, coef_count)
    start = WarmStart(carried[:, :-2], carried[:, -2:-1], state.start.max_objective)

    l2_strength = chunk.lambdas * (1 - inputs.l1_ratio) if plan.has_ridge else None
    penalty = problem.penalty.take_columns(indices).scale_terms(
        chunk.lambdas * inputs.l1_ratio, l2_strength
    )
    magnitude = take_columns(problem.columns.magnitude, indices)
    is_running = chunk.position < inputs.lambda_count
    loss = problem.fastest_loss
    operation_count = loss.count_operations(start.coef.shape)
    subproblem = Subproblem(
        loss=cast("Loss", call_concurrently(operation_count, partial(loss.take_columns, indices))),
        penalty=penalty,
        units=compute_column_units(penalty, magnitude, problem.scale),
        scale=problem.scale,
        tol=xp.where(chunk.count > 0, inputs.tol, xp.maximum(inputs.tol, config.continuation_tol)),
        max_step_count=is_running * (inputs.max_iter - state.effort.step_count),
        is_frozen=~working_set.is_fixed if fixed_size else None,
    )
    build_model = partial(_build_model, subproblem, start.coef, working_set, state, plan)
    model = call_concurrently(operation_count + len(start.coef) * plan.size**3, build_model)
    newton = solve_prox_newton(subproblem, model, start, plan, config)
    coef, _, certificate = newton.iterate

    next_chunk = select_next_chunk(inputs, chunk, plan, config)
    ratio, next_ratio = _screen_columns(problem, inputs, indices, newton, chunk, next_chunk)
    outside_ratio = xp.zeros_like(certificate.kkt[:, :1])
    if plan.size < coef_count:
        is_outside = scatter_columns(xp.zeros((1, 1, plan.size), bool), indices, coef_count, True)
        outside_ratio = (ratio * is_outside).max(axis=2, keepdims=True)
    is_complete = outside_ratio < 1

    is_solved = certificate.is_at_floor.all(axis=1, keepdims=True)
    kkt_before, kkt_after = (
        kkt.max(axis=1, keepdims=True) for kkt in (newton.initial_kkt, certificate.kkt)
    )
    has_failed = ~(PROGRESS_FACTOR * kkt_after < kkt_before)
    effort = Effort(
        iteration_count=state.effort.iteration_count + 1,
        failure_count=(state.effort.failure_count + has_failed) * ~is_solved,
        step_count=state.effort.step_count + newton.step_count,
    )
    # No other method can take over from a matrix-free model, so it gets more attempts.
    max_failure_count = config.max_failure_count * (5 if plan.is_matrix_free else 1)
    is_exhausted = (
        (effort.step_count >= inputs.max_iter)
        | (effort.failure_count >= max_failure_count)
        | (effort.iteration_count >= MAX_ITERATION_COUNT)
    )
    is_done = (is_solved & is_complete) | is_exhausted | ~is_running
    if plan.is_pooled:
        is_done = xp.broadcast_to(is_done.all(), is_done.shape)
    result = ChunkResult(
        chunk=chunk._replace(count=chunk.count * is_done),
        indices=indices,
        coef=coef,
        kkt=xp.maximum(certificate.kkt, (outside_ratio - 1) / PENALTY_UNITS),
        converged=certificate.converged & is_complete,
        step_count=effort.step_count,
    )

    # A second Hessian for this chunk is taken near the lambdas that are farthest from converging.
    distance = xp.sqrt(xp.fmin(certificate.kkt, 1)) * ~certificate.is_at_floor + 1e-15
    state = PathState(
        chunk=chunk,
        indices=indices,
        start=WarmStart(coef, start.anchor, certificate.objective[:, -1:]),
        has_crossed=(carried[:, -1:] > 0) | pad_axis(newton.has_crossed, plan.size),
        hessian_weights=(distance / distance.sum(axis=1, keepdims=True)).mT,
        ranking=state.ranking,
        effort=effort,
    )
    change = coef[:, -1:] - start.coef[:, -1:]
    ratio = select_tree(is_done, next_ratio / config.candidate_ratio, ratio / config.violator_ratio)
    state = _prepare_iteration(
        problem, inputs, state, change, next_chunk, is_done, ratio, plan, config
    )
    return state, result
