"""Proximal Newton (Lee, Sun and Saunders, 2014) on a working set, with one quadratic model.

A step that increases the objective is rejected.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from jaxreg.penalties.base import Penalty
from jaxreg.runtime.arrays import (
    Array,
    compute_dot,
    get_namespace,
    run_branch,
    run_while_loop,
    select_tree,
)
from jaxreg.runtime.interpreter import call_concurrently
from jaxreg.solvers.anderson import AndersonHistory, apply_anderson, create_history
from jaxreg.solvers.config import SolverConfig
from jaxreg.solvers.kkt import (
    Certificate,
    ColumnUnits,
    ToleranceScale,
    compute_certificate,
    create_placeholder_certificate,
)
from jaxreg.solvers.losses import Loss, LossEvaluation
from jaxreg.solvers.matrix_free import MatrixFreeModel
from jaxreg.solvers.plans import IterationPlan
from jaxreg.solvers.proximal_gradient import Accuracy
from jaxreg.solvers.schur import SchurModel

# Relative to the objective, the error of a float32 evaluation.
FLOAT32_ROUNDOFF = 1e-5
# Relative to the certificate's float64 floor, the typical error of a float32 gradient.
FLOAT32_FLOOR_FACTOR = 5e6
MAX_FLOAT32_MAGNITUDE = 1e3  # of the terms of a predictor, which may cancel
ANDERSON_NOISE_MARGIN = 3
# A step aims this far below the allowed violation, and this far below the rounding floor.
TOLERANCE_MARGIN = 0.05
FLOOR_MARGIN = {8: 0.1, 4: 0.002}
DAMPING_GROWTH = 4.0
# After so many evaluations the steps are short, and the trapezoid rule's error is of third order.
EXACT_VALUE_COUNT = 2


class Subproblem(NamedTuple):
    """K problems x C lambdas on a working set of m columns."""

    loss: Loss
    penalty: Penalty
    units: ColumnUnits
    scale: ToleranceScale
    tol: Array  # (K, 1, 1)
    max_step_count: Array  # (K, 1, 1); 0 for a problem that is finished
    is_frozen: Array | None  # (K, 1, k) the columns that the model does not change


class WarmStart(NamedTuple):
    """Where the iteration begins."""

    coef: Array  # (K, C, m)
    # If the objective at `coef` exceeds `max_objective`, the loss may be saturated there, and its
    # Hessian near 0. That lambda then returns to `anchor` for the next iteration.
    anchor: Array  # (K, 1, m)
    max_objective: Array  # (K, 1, 1)


class Iterate(NamedTuple):
    """The best point so far at each lambda."""

    coef: Array
    evaluation: LossEvaluation
    certificate: Certificate


class _Proposal(NamedTuple):
    coef: Array
    step_count: Array  # (K, 1, 1)
    has_crossed: Array  # (K, 1, k)
    is_clipped: Array  # (K, C, 1)
    history: AndersonHistory | None


class NewtonState(NamedTuple):
    """The state of the iteration, and its result."""

    iterate: Iterate
    initial_kkt: Array  # (K, C, 1)
    damping: Array  # (K, C, 1) multiplies the model's curvature
    history: AndersonHistory | None
    is_accelerated: Array  # (K, C, 1)
    is_float32: Array  # (K, C, 1) the iterate was evaluated in float32
    needs_new_model: Array  # (K, 1, 1)
    has_crossed: Array  # (K, 1, k)
    step_count: Array  # (K, 1, 1) proximal steps
    iteration: Array


def _get_allowed_violation(certificate: Certificate, tol: Array) -> Array:
    return certificate.max_violation * (tol / (certificate.kkt + (certificate.kkt == 0)))


def _is_pending(state: NewtonState, max_step_count: Array) -> Array:
    """Return which lambdas (K, C, 1) still keep the loop running."""
    can_continue = ~state.needs_new_model & (state.step_count < max_step_count)
    return can_continue & ~state.iterate.certificate.is_at_floor


def _accelerate_step(
    state: NewtonState, target: Array, penalty: Penalty
) -> tuple[Array, AndersonHistory]:
    """Apply Anderson acceleration where it keeps the zeros and signs of `target`."""
    assert state.history is not None
    xp = get_namespace(target)
    coef, _, certificate = state.iterate
    # Steps from another support follow another map, and those near float32's floor are noise.
    is_informative = ((target == 0) == (state.history.target == 0)).all(axis=2, keepdims=True)
    noise = ANDERSON_NOISE_MARGIN * FLOAT32_FLOOR_FACTOR * certificate.floor
    is_informative &= ~state.is_float32 | (certificate.max_violation > noise)
    mixed, history = apply_anderson(
        state.history, coef, target, is_informative & state.is_accelerated & (state.iteration > 1)
    )
    if penalty.bounds is not None:
        mixed = xp.clip(mixed, penalty.bounds.lower, penalty.bounds.upper)
    keeps_signs = (mixed * target * penalty.l1).min(axis=2, keepdims=True) >= 0
    return select_tree(keeps_signs, mixed, target), history


def _propose_step(
    subproblem: Subproblem,
    model: SchurModel | MatrixFreeModel,
    state: NewtonState,
    plan: IterationPlan,
    config: SolverConfig,
) -> _Proposal:
    coef, evaluation, certificate = state.iterate
    xp = get_namespace(coef)
    allowed = xp.maximum(
        TOLERANCE_MARGIN * _get_allowed_violation(certificate, subproblem.tol),
        FLOOR_MARGIN[coef.dtype.itemsize] * certificate.floor,
    )
    is_pending = _is_pending(state, subproblem.max_step_count)
    # If an eliminated column changes its sign, which the first step shows, accuracy is wasted.
    may_cross = plan.size - plan.border_size > 1
    is_exact = plan.is_model_exact & ((state.iteration > 1) | (not may_cross))
    remaining = (subproblem.max_step_count - state.step_count).max()
    accuracy = Accuracy(
        allowed_violation=xp.where(is_pending, allowed, xp.inf),
        max_reduction=xp.where(is_exact, config.exact_model_reduction, config.first_reduction),
        max_step_count=xp.minimum(remaining, config.max_proximal_steps),
    )
    unit = certificate.max_violation + (certificate.max_violation == 0)
    step = model.compute_step(coef, evaluation.gradient, unit, state.damping, accuracy)
    trial, history = step.coef, None
    if state.history is not None:
        trial, history = _accelerate_step(state, trial, subproblem.penalty)
    has_crossed = state.has_crossed
    is_clipped = xp.zeros_like(is_pending)
    if step.has_crossed is not None:
        crossings = step.has_crossed & is_pending
        has_crossed = has_crossed | crossings.any(axis=1, keepdims=True)
        is_clipped = crossings.any(axis=2, keepdims=True)
    step_count = xp.maximum(step.step_count, 1) * is_pending.any(axis=1, keepdims=True)
    return _Proposal(trial, step_count.astype(np.int32), has_crossed, is_clipped, history)


def _should_use_float32(
    subproblem: Subproblem, state: NewtonState, starts_in_float32: Array, config: SolverConfig
) -> Array:
    """Return whether some lambda is too far from its optimum for the next point to be certified."""
    certificate = state.iterate.certificate
    threshold = get_namespace(certificate.kkt).maximum(
        config.float32_margin * _get_allowed_violation(certificate, subproblem.tol),
        FLOAT32_FLOOR_FACTOR * certificate.floor,
    )
    is_far = _is_pending(state, subproblem.max_step_count) & (certificate.max_violation > threshold)
    return is_far.any() | ((state.iteration == 0) & starts_in_float32)


def _evaluate_trial(
    loss: Loss, coef: Array, last: Iterate, use_float32: Array, is_estimated: bool
) -> LossEvaluation:
    """Evaluate the loss. If `is_estimated`, its value follows from `last` by the trapezoid rule."""
    evaluate = partial(loss.evaluate_at, coef, with_sums=not is_estimated)
    evaluation = call_concurrently(
        loss.count_operations(coef.shape),
        partial(run_branch, use_float32, partial(evaluate, True), evaluate),
    )
    if not is_estimated:
        return evaluation
    change = compute_dot(evaluation.gradient + last.evaluation.gradient, coef - last.coef) / 2
    value = get_namespace(coef).maximum(last.evaluation.value + change, 0)
    return LossEvaluation(value, evaluation.gradient, last.evaluation.mean_curvature)


def solve_prox_newton(
    subproblem: Subproblem,
    model: SchurModel | MatrixFreeModel,
    start: WarmStart,
    plan: IterationPlan,
    config: SolverConfig,
) -> NewtonState:
    """Take Newton steps until each problem is certified on its columns, or needs a new model."""
    loss, penalty = subproblem.loss, subproblem.penalty
    xp = get_namespace(start.coef)
    fixed_count = plan.size - plan.border_size
    # A null start may be the optimum already, and must then keep its exact zeros.
    is_null_start = xp.all((start.coef == 0) | (penalty.l1 == 0), axis=2).any()
    magnitude = compute_dot(abs(start.coef), subproblem.units.magnitude).max()
    starts_in_float32 = ~is_null_start & (magnitude < MAX_FLOAT32_MAGNITUDE)

    def run_iteration(state: NewtonState) -> NewtonState:
        is_first = state.iteration == 0
        previous = state.iterate.certificate
        unchanged = _Proposal(
            start.coef, 0 * state.step_count, state.has_crossed, previous.converged, state.history
        )
        propose = partial(_propose_step, subproblem, model, state, plan, config)
        proposal = run_branch(is_first, lambda: unchanged, propose)

        use_float32: Array = np.False_
        if plan.use_float32_loss:
            use_float32 = _should_use_float32(subproblem, state, starts_in_float32, config)
        is_estimated = plan.estimates_objective and state.iteration >= EXACT_VALUE_COUNT
        evaluation = _evaluate_trial(loss, proposal.coef, state.iterate, use_float32, is_estimated)
        violation = penalty.compute_kkt_violation(proposal.coef, evaluation.gradient)
        certificate = compute_certificate(
            proposal.coef,
            evaluation,
            violation,
            penalty,
            subproblem.units,
            subproblem.scale,
            subproblem.tol,
        )
        slack = previous.objective_roundoff
        if plan.use_float32_loss:
            certificate = certificate._replace(
                converged=certificate.converged & ~use_float32,
                is_at_floor=certificate.is_at_floor & ~use_float32,
            )
            has_float32_error = (use_float32 | state.is_float32) & (not is_estimated)
            slack = slack + FLOAT32_ROUNDOFF * has_float32_error * certificate.objective

        is_open = is_first | _is_pending(state, subproblem.max_step_count)
        is_lower = (certificate.objective <= previous.objective + slack) & xp.isfinite(
            certificate.kkt
        )
        is_accepted = is_open & is_lower
        is_rejected = is_open & ~is_lower
        is_stale = proposal.is_clipped | (is_first & is_rejected)
        if subproblem.is_frozen is not None:
            frozen = (violation[..., :fixed_count] * subproblem.is_frozen).max(
                axis=2, keepdims=True
            )
            is_stale |= (
                is_accepted & ~certificate.is_at_floor & (2 * frozen > certificate.max_violation)
            )

        # Each lambda rescales the shared Hessian to its own mean curvature.
        damping = xp.where(
            is_first,
            xp.clip(evaluation.mean_curvature / model.mean_curvature, 1e-3, 1e3),
            state.damping * (1 + (DAMPING_GROWTH - 1) * (is_rejected & ~state.is_accelerated)),
        )
        iterate = Iterate(proposal.coef, evaluation, certificate)
        return NewtonState(
            iterate=select_tree(is_accepted, iterate, state.iterate),
            initial_kkt=xp.where(is_first, certificate.kkt, state.initial_kkt),
            damping=damping.astype(state.damping.dtype),
            history=proposal.history,
            is_accelerated=state.is_accelerated & ~is_rejected,
            is_float32=xp.where(is_accepted, use_float32, state.is_float32),
            needs_new_model=state.needs_new_model | is_stale.any(axis=1, keepdims=True),
            has_crossed=proposal.has_crossed,
            step_count=state.step_count + proposal.step_count,
            iteration=state.iteration + 1,
        )

    def should_continue(state: NewtonState) -> Array:
        is_pending = _is_pending(state, subproblem.max_step_count).any()
        return (state.iteration == 0) | (is_pending & (state.iteration <= plan.max_newton_steps))

    count, chunk_size, _ = start.coef.shape
    zeros = xp.zeros((count, chunk_size, 1), start.coef.dtype)
    anchor = xp.broadcast_to(start.anchor, start.coef.shape)
    certificate = create_placeholder_certificate(zeros + start.max_objective)
    uses_history = not plan.is_model_exact and not plan.is_matrix_free
    initial = NewtonState(
        iterate=Iterate(anchor, LossEvaluation(zeros, xp.zeros_like(anchor), zeros), certificate),
        initial_kkt=certificate.kkt,
        damping=zeros,
        history=create_history(anchor, config.anderson_depth) if uses_history else None,
        is_accelerated=xp.full(zeros.shape, uses_history),
        is_float32=certificate.converged,
        needs_new_model=xp.zeros((count, 1, 1), bool),
        has_crossed=xp.zeros((count, 1, fixed_count), bool),
        step_count=xp.zeros((count, 1, 1), np.int32),
        iteration=xp.zeros((), np.int32),
    )
    return run_while_loop(xp, should_continue, run_iteration, initial)
