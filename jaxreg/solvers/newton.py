"""The exact method: Newton steps on a rank-revealing factorization of one problem's own Hessian.

It makes every unpenalized fit, and finishes any lambda that the path loop could not certify. Its
gradients come from the rows, so its last steps are iterative refinement. It stops on the Newton
decrement, which shows an error along an ill-conditioned direction that the gradient hides.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from jaxreg.families.base import Response
from jaxreg.matrices.base import DesignMatrix
from jaxreg.penalties.base import Penalty
from jaxreg.runtime.arrays import (
    Array,
    compute_dot,
    compute_reciprocal,
    find_largest,
    get_namespace,
    run_branch,
    run_while_loop,
    scatter_columns,
    select_tree,
    take_columns,
)
from jaxreg.solvers.active_set import solve_active_set
from jaxreg.solvers.factorization import HessianRoot, compute_hessian_root, compute_pseudo_inverse
from jaxreg.solvers.kkt import (
    compute_certificate,
    compute_column_units,
    compute_residual_norm,
    create_placeholder_certificate,
)
from jaxreg.solvers.losses import LossEvaluation, RowLoss
from jaxreg.solvers.problem import Problem, select_problem
from jaxreg.solvers.prox_newton import Iterate

MAX_NEWTON_STEPS = 200
MAX_START_KKT = 1e-2  # beyond it, a point of the path loop may have diverged
# Decrements, in roundings of the null objective: one that the objective no longer resolves, and
# one after which the Hessian is that of the optimum to 8 digits.
FLAT_ULPS = 1000
FINAL_ULPS = 5e-3
# Without a penalty, the certificate's cap on the free columns does not apply.
UNLIMITED_SINGULAR_VALUE = 1e15


class NewtonOptions(NamedTuple):
    """The static arguments of the exact method."""

    size: int  # of the working set; all columns if there are no more
    is_smooth: bool  # no L1 term and no bound, so K targets may share the factorization
    use_gram_gradient: bool = False  # where the Gram matrix is well conditioned


class NewtonResult(NamedTuple):
    """One problem's fit, or those of K targets."""

    iterate: Iterate  # with the certificate's `converged` decided by this method
    is_separated: Array  # the loss falls without end along `direction`, so there is no optimum
    direction: Array  # (K, 1, d) the last Newton step
    root: HessianRoot  # at the last point but one
    step_count: Array


class _Step(NamedTuple):
    target: Array  # (K, 1, d) the minimum of the model
    decrement: Array  # (K, 1, 1) twice the decrease of its smooth part
    root: HessianRoot
    step_count: Array


class _State(NamedTuple):
    iterate: Iterate
    step: _Step
    origin: Array  # the point that `step` starts from
    previous_decrement: Array
    length: Array  # (K, 1, 1) the share of `step` to try
    is_separated: Array
    converged: Array  # (K, 1, 1)
    is_done: Array
    iteration: Array
    step_count: Array


def _is_diverging(loss: RowLoss, coef: Array, direction: Array) -> Array:
    """Return whether a Newton step with almost no decrease left still moves some rows far.

    Near an optimum the step vanishes. Between separated classes the decrease always lies in rows
    that move by about one unit of log-odds, and so lose much of their curvature.
    """
    xp = get_namespace(coef)
    raw_direction = loss.unstandardize_coef(direction)
    raw = loss.unstandardize_coef(xp.concatenate([coef, coef + direction], axis=1))

    def compute_block(block: DesignMatrix, weights: Array, response: Response) -> tuple:
        eta = loss.compute_predictors(block, raw, response.offset)
        terms = loss.family.compute_newton_terms(response.expand_axes(), eta)
        curvature = loss.family.compute_curvature(terms, eta, weights[:, None, None])
        gains = curvature.compute_quadratic_form(
            loss.compute_predictors(block, raw_direction, None)
        )
        before, after = gains[0, 0, 0], gains[0, 1, 0]
        # A row that ends with no slope has reached its minimum, as it can under a hinge.
        is_escaping = (terms.gradient[0, 1] != 0).any(axis=0) & (after < 0.6 * before)
        return xp.where(is_escaping, before, 0).sum(), before.sum()

    escaping, total = loss.X.reduce_row_blocks(compute_block, loss.weights, loss.response)
    return escaping > total / 2


def _meets_bound(penalty: Penalty, direction: Array) -> Array:
    """Return whether a bound lies ahead in a column that `direction` moves noticeably."""
    if penalty.bounds is None:
        return np.False_
    xp = get_namespace(direction)
    ahead = xp.where(direction > 0, penalty.bounds.upper, penalty.bounds.lower)
    return ((abs(direction) > 1e-3 * abs(direction).max()) & xp.isfinite(ahead)).any()


def _minimize_model(
    problem: Problem,
    penalty: Penalty,
    iterate: Iterate,
    root: HessianRoot | None,
    max_step_count: Array,
    options: NewtonOptions,
) -> _Step:
    """Return the Newton step on all columns of `problem`, with `root` if that is still valid."""
    coef, evaluation, _ = iterate
    xp = get_namespace(coef)
    if root is None:
        root = compute_hessian_root(problem, coef, problem.columns.is_usable[0, 0], penalty.l2)
    gradient = evaluation.gradient
    if penalty.l2 is not None:
        gradient = gradient + penalty.l2 * coef
    if options.is_smooth:
        scale = compute_reciprocal(root.length)
        directions = compute_pseudo_inverse(root.matrix, root.magnitude).directions
        target = coef - (((gradient * scale)[:, 0] @ directions.T) @ directions)[:, None] * scale
        step_count = xp.ones((), np.int32)
    else:
        residual_norm = compute_residual_norm(evaluation.value, problem.scale)
        step_limit = xp.minimum(max_step_count, 20 + 5 * coef.shape[2])
        sparsity_term = penalty.scale_terms(xp.ones_like(residual_norm), None)
        target, step_count = solve_active_set(
            root, sparsity_term, coef, gradient, residual_norm, step_limit
        )
    image = ((target - coef) * root.length)[:, 0] @ root.matrix.T
    return _Step(target, compute_dot(image, image)[:, None], root, step_count)


def _minimize_on_working_set(
    problem: Problem,
    penalty: Penalty,
    iterate: Iterate,
    max_step_count: Array,
    options: NewtonOptions,
) -> _Step:
    """Return the Newton step on the nonzero columns and the worst violators."""
    coef, evaluation, _ = iterate
    xp = get_namespace(coef)
    violation = penalty.compute_kkt_violation(coef, evaluation.gradient)
    closeness = xp.fmin(penalty.compute_lambda_max(evaluation.gradient), 1)
    priority = (
        closeness + violation / (violation.max() + xp.finfo(coef.dtype).tiny) + (violation > 0)
    )
    priority = xp.where(xp.arange(coef.shape[2]) == 0, 8, priority + 4 * (coef != 0))
    indices = find_largest(priority[:, 0].astype(np.float32), options.size)
    gradient = take_columns(evaluation.gradient, indices)
    restricted = iterate._replace(
        coef=take_columns(coef, indices), evaluation=evaluation._replace(gradient=gradient)
    )
    step = _minimize_model(
        problem.take_columns(indices),
        penalty.take_columns(indices),
        restricted,
        None,
        max_step_count,
        options,
    )
    return step._replace(target=scatter_columns(step.target, indices, coef.shape[2]))


def _create_placeholder_root(problem: Problem, penalty: Penalty, size: int) -> HessianRoot:
    loss = problem.loss
    xp = get_namespace(loss.weights)
    height = size
    if penalty.l2 is None:
        height = min(size, loss.X.shape[0] * loss.family.predictor_count)
    zeros = xp.zeros(size, loss.weights.dtype)
    return HessianRoot(xp.zeros((height, size), zeros.dtype), zeros, zeros, xp.asarray(False))


def solve_newton(
    problem: Problem,
    penalty: Penalty,
    start: Array,
    tol: Array,
    max_step_count: Array,
    options: NewtonOptions,
) -> NewtonResult:
    """Minimize the loss plus `penalty` over the usable columns, from `start` (K, 1, d).

    From a start of zeros, aliased unpenalized columns get the coefficients of least norm.
    """
    xp = get_namespace(start)
    loss = problem.loss
    eps = float(xp.finfo(start.dtype).eps)
    is_usable = problem.columns.is_usable
    is_restricted = options.size < start.shape[2]
    strengths = penalty.l1 if penalty.l2 is None else penalty.l1 + penalty.l2
    is_unpenalized = ~(strengths * is_usable > 0).any()
    singular_value = xp.where(
        is_unpenalized, UNLIMITED_SINGULAR_VALUE, problem.scale.free_singular_value
    )
    scale = problem.scale._replace(free_singular_value=singular_value)
    units = compute_column_units(penalty, problem.columns.magnitude, scale)
    null_value = scale.null_value + scale.loss_roundoff

    constant_root = None
    evaluate_loss = loss.evaluate_at
    if loss.is_quadratic and not is_restricted:
        constant_root = compute_hessian_root(problem, start[:1], is_usable[0, 0], penalty.l2)
        is_cholesky = constant_root.is_cholesky
        fast_loss = problem.fastest_loss if options.use_gram_gradient else loss
        refine = partial(loss.evaluate_at, use_compensated_sum=True)
        if xp is np or options.is_smooth:  # elsewhere, the second branch is not worth compiling

            def evaluate_loss(coef: Array) -> LossEvaluation:  # type: ignore[misc]
                return run_branch(
                    is_cholesky, partial(fast_loss.evaluate_at, coef), partial(refine, coef)
                )

    def compute_step(iterate: Iterate, remaining: Array) -> _Step:
        if is_restricted:
            return _minimize_on_working_set(problem, penalty, iterate, remaining, options)
        return _minimize_model(problem, penalty, iterate, constant_root, remaining, options)

    def run_iteration(state: _State) -> _State:
        step, previous = state.step, state.iterate.certificate
        direction = step.target - state.origin
        trial = xp.where(state.length == 1, step.target, state.origin + state.length * direction)
        evaluation = evaluate_loss(trial)
        evaluation = evaluation._replace(gradient=evaluation.gradient * is_usable)
        violation = penalty.compute_kkt_violation(trial, evaluation.gradient)
        certificate = compute_certificate(trial, evaluation, violation, penalty, units, scale, tol)

        is_first = state.iteration == 0
        roundoff = previous.predictor_roundoff**2 * state.iterate.evaluation.mean_curvature
        is_flat = ~is_first & (step.decrement <= xp.maximum(FLAT_ULPS * eps * null_value, roundoff))
        is_lower = certificate.objective <= previous.objective + previous.objective_roundoff
        is_accepted = is_first | is_lower | (is_flat & xp.isfinite(certificate.objective))
        iterate = select_tree(is_accepted, Iterate(trial, evaluation, certificate), state.iterate)

        is_diverging = is_separated = xp.asarray(False)
        if not loss.is_quadratic:
            check = partial(_is_diverging, loss, state.origin, direction)
            is_diverging = run_branch(is_flat.all(), check, lambda: is_separated)
            # In float32 a flat fit may still have far to go in a column that few rows use.
            is_negligible = step.decrement <= max(FLAT_ULPS * 2.0**-52, eps**1.3) * null_value
            is_separated = is_diverging & is_negligible.all() & is_unpenalized
            is_separated &= ~_meets_bound(penalty, direction)
        is_final = step.decrement <= FINAL_ULPS * eps * null_value
        has_stalled = (
            is_flat & ~is_diverging & (is_final | (4 * step.decrement > state.previous_decrement))
        )
        converged = has_stalled & iterate.certificate.is_at_floor
        converged |= iterate.certificate.converged & ~is_unpenalized
        converged |= state.converged & iterate.certificate.is_at_floor
        is_stuck = has_stalled & (step.decrement >= state.previous_decrement) & (not is_restricted)
        is_done = (converged | is_stuck | xp.isnan(step.decrement)).all() | is_separated
        is_done |= (state.iteration >= MAX_NEWTON_STEPS) | (state.step_count >= max_step_count)

        remaining = max_step_count - state.step_count
        is_retry = is_done | ~is_accepted.any()
        unchanged = step._replace(step_count=0 * step.step_count)
        next_step = run_branch(
            is_retry, lambda: unchanged, partial(compute_step, iterate, remaining)
        )
        # A step far beyond the model's range shrinks faster than one that only overshoots.
        increase = xp.nan_to_num(certificate.objective / previous.objective, nan=1e3)
        shorter = state.length / xp.clip(increase, 3, 1e3)
        return _State(
            iterate=iterate,
            step=next_step,
            origin=xp.where(is_retry, state.origin, iterate.coef),
            previous_decrement=xp.where(is_first, xp.inf, step.decrement),
            length=xp.where(is_accepted, xp.minimum(10 * state.length, 1), shorter),
            is_separated=is_separated,
            converged=converged,
            is_done=is_done,
            iteration=state.iteration + 1,
            step_count=state.step_count + next_step.step_count,
        )

    zeros = xp.zeros_like(start[..., :1])
    no_steps = xp.zeros((), np.int32)
    root = constant_root or _create_placeholder_root(
        problem, penalty, min(options.size, start.shape[2])
    )
    evaluation = LossEvaluation(zeros, xp.zeros_like(start), zeros)
    initial = _State(
        iterate=Iterate(start, evaluation, create_placeholder_certificate(zeros + xp.inf)),
        step=_Step(start, zeros, root, no_steps),
        origin=start,
        previous_decrement=zeros,
        length=zeros + 1,
        is_separated=xp.asarray(False),
        converged=zeros > 0,
        is_done=xp.asarray(False),
        iteration=no_steps,
        step_count=no_steps,
    )
    state = run_while_loop(xp, lambda state: ~state.is_done, run_iteration, initial)
    certificate = state.iterate.certificate._replace(
        converged=state.converged & ~state.is_separated
    )
    return NewtonResult(
        iterate=state.iterate._replace(certificate=certificate),
        is_separated=state.is_separated,
        direction=state.step.target - state.origin,
        root=state.step.root,
        step_count=state.step_count,
    )


class ExactFit(NamedTuple):
    """One problem's fit at one lambda. All fields but `coef` (d,) are scalars."""

    coef: Array
    kkt: Array
    converged: Array
    is_separated: Array
    step_count: Array


def solve_one_lambda(
    problem: Problem,
    index: Array,
    strengths: tuple[Array, Array | None],
    start: Array,
    tol: Array,
    max_step_count: Array,
    size: int,
) -> ExactFit:
    """Solve problem `index` at the L1 and ridge `strengths`, on working sets of `size` columns."""
    problem = select_problem(problem, index)
    xp = get_namespace(problem.null_coef)
    start = xp.where(xp.isfinite(start).all(), start * problem.columns.is_usable, problem.null_coef)
    penalty = problem.penalty.scale_terms(*strengths)
    result = solve_newton(problem, penalty, start, tol, max_step_count, NewtonOptions(size, False))
    coef, _, certificate = result.iterate
    kkt, converged = certificate.kkt[0, 0, 0], certificate.converged[0, 0, 0]
    return ExactFit(coef[0, 0], kkt, converged, result.is_separated, result.step_count)
