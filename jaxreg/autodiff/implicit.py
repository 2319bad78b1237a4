"""The derivative rule: differentiate the optimality conditions, never the iterations.

On the active columns the objective's gradient is 0 at the optimum, whatever the arguments are. So
the optimum moves by minus the inverse Hessian times the change in that gradient.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg.autodiff.hessian_solve import HessianSystem, solve_hessian_system
from jaxreg.autodiff.transforms import attach_derivative, compute_tangent
from jaxreg.families.base import Family, Response, RowTerms
from jaxreg.matrices.dense import DenseMatrix
from jaxreg.penalties.base import Interval
from jaxreg.runtime.arrays import compute_reciprocal
from jaxreg.runtime.compilation import solver_tracing_context
from jaxreg.solvers.losses import RowLoss


class Arguments(NamedTuple):
    """All that a fit can be differentiated in."""

    X: DenseMatrix
    family: Family
    response: Response  # without saturated losses, so that the curvature is exact
    weights: Array  # (1, n), summing to 1
    penalty_factor: Array  # (q,) finite
    lambdas: Array  # (L,)
    l1_ratio: Array  # ()
    bounds: Interval | None  # (1, 1, q) each, on the coefficients of X


class Constants(NamedTuple):
    """What derivatives hold fixed. The standardizing is only a change of coordinates to them."""

    center: Array  # (1, 1, q)
    inverse_scale: Array  # (1, 1, q)
    variance: Array  # (q,) 0 for a constant column
    column_scale: Array  # (q,)
    standardize: Array  # ()
    gram: Array | None  # (1, q, q) of the centered columns of X


class Optimum(NamedTuple):
    """L solutions, in standardized coefficients."""

    coef: Array  # (L, d)
    is_active: Array  # (L, d) the coefficients that may move
    is_valid: Array  # (L,)
    bound_side: Array | None  # (L, d) -1 or 1 for one that follows its lower or upper bound


def compute_variance(data: tuple[DenseMatrix, Array]) -> Array:
    """Return the variances (q,) of nearly centered columns, under weights (1, n) that sum to 1."""
    X, weights = data
    return (X.compute_square_sums(weights[:, None], None) - X.rmatvec(weights[:, None]) ** 2)[0, 0]


def compute_safe_root(values: Array) -> Array:
    """Return the square root, with a derivative of 0 where `values` are not positive."""
    return jnp.where(values > 0, jnp.sqrt(jnp.where(values > 0, values, 1)), 0)


def get_loss(arguments: Arguments, constants: Constants) -> RowLoss:
    """Return the loss, as a function of `arguments`."""
    return RowLoss(*arguments[:4], constants.center, constants.inverse_scale)


def get_variance(arguments: Arguments, constants: Constants) -> Array:
    """Return the variances (q,), differentiably."""
    return attach_derivative(compute_variance, constants.variance, (arguments.X, arguments.weights))


def compute_penalty_scale(arguments: Arguments, constants: Constants) -> Array:
    """Return what multiplies each standardized coefficient (q,) in the penalty, differentiably."""
    deviation = compute_safe_root(get_variance(arguments, constants))
    return (
        jnp.where(constants.standardize, deviation, 1 / constants.column_scale)
        * constants.inverse_scale[0, 0]
    )


def compute_row_terms(coef: Array, arguments: Arguments, constants: Constants) -> RowTerms:
    """Return the rows' derivatives (1, L, Q, n) at `coef` (L, d), differentiably."""
    loss = get_loss(arguments, constants)
    eta = loss.compute_predictors(loss.X, loss.unstandardize_coef(coef[None]), loss.response.offset)
    y = loss.response.expand_axes().y
    if not loss.family.has_zero_minimum:
        # A row without weight counts in the derivative in its weight, unless it overflows.
        terms = lax.stop_gradient(loss.family.compute_derivatives(y, eta))
        eta = jnp.where(jnp.isfinite(terms.gradient + terms.curvature) | (loss.weights > 0), eta, 0)
    return loss.family.compute_derivatives(y, eta)


def compute_loss_gradient(coef: Array, arguments: Arguments, constants: Constants) -> Array:
    """Return the loss's gradient (L, d), differentiably."""
    loss = get_loss(arguments, constants)
    weighted = lax.optimization_barrier(
        loss.weights * compute_row_terms(coef, arguments, constants).gradient
    )
    return loss.standardize_gradient(loss.X.rmatvec(weighted.reshape(1, -1, weighted.shape[3])))[0]


def _compute_strengths(arguments: Arguments, constants: Constants) -> tuple[Array, Array]:
    """Return the L1 and ridge strengths (L, d)."""
    scale = compute_penalty_scale(arguments, constants)
    l1 = arguments.penalty_factor * arguments.l1_ratio * scale
    l2 = arguments.penalty_factor * (1 - arguments.l1_ratio) * scale**2
    class_count = arguments.family.predictor_count
    lambdas = arguments.lambdas[:, None]
    return lambdas * jnp.tile(l1, class_count), lambdas * jnp.tile(l2, class_count)


def _compute_conditions(coef: Array, arguments: Arguments, constants: Constants) -> Array:
    """Return the objective's gradient (L, d), as if every coefficient kept its sign."""
    l1, l2 = _compute_strengths(arguments, constants)
    return compute_loss_gradient(coef, arguments, constants) + l1 * jnp.sign(coef) + l2 * coef


def _follow_bounds(
    coef: Array, optimum: Optimum, arguments: Arguments, constants: Constants
) -> Array:
    if arguments.bounds is None or optimum.bound_side is None:
        return coef
    spread = compute_reciprocal(constants.inverse_scale[0])
    class_count = arguments.family.predictor_count
    for side, bound in zip((-1, 1), arguments.bounds, strict=True):
        finite_bound = jnp.where(jnp.isfinite(bound[0]), bound[0], 0)
        coef = jnp.where(
            optimum.bound_side == side, jnp.tile(finite_bound * spread, class_count), coef
        )
    return coef


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def attach_implicit_derivative(
    max_hessian_size: int, optimum: Optimum, arguments: Arguments, constants: Constants
) -> Array:
    """Return the coefficients of `optimum` as a function of `arguments`; invalid ones are NaN."""
    return jnp.where(optimum.is_valid[:, None], optimum.coef, jnp.nan)


@partial(attach_implicit_derivative.defjvp, symbolic_zeros=True)
@solver_tracing_context()
def _differentiate_optimum(
    max_hessian_size: int, primals: tuple, tangents: tuple
) -> tuple[Array, Array]:
    optimum, arguments, constants = primals
    # The rule calls the function itself, so that it can be differentiated again.
    result = attach_implicit_derivative(max_hessian_size, *primals)
    coef = jnp.where(optimum.is_valid[:, None], result, 1)

    def evaluate_at(varied: Arguments) -> tuple[Array, Array]:
        bounded = _follow_bounds(coef, optimum, varied, constants)
        return _compute_conditions(bounded, varied, constants), bounded

    change, bound_change = compute_tangent(evaluate_at, arguments, tangents[1])

    @solver_tracing_context()
    def multiply_by_hessian(step: Array) -> Array:
        return jax.jvp(
            partial(_compute_conditions, arguments=arguments, constants=constants), (coef,), (step,)
        )[1]

    def solve_one(parts: tuple) -> Array:
        point, l2, is_active, is_valid, vector = parts
        system = HessianSystem(
            get_loss(arguments, constants), constants.gram, point, l2, is_active & is_valid
        )
        # An invalid fit has NaN derivatives, but does not spoil a sum that leaves it out.
        is_unused = jnp.all(vector == 0)
        solution = solve_hessian_system(system, vector, max_hessian_size)
        return jnp.where(is_unused, vector, jnp.where(is_valid, solution, jnp.nan))

    @solver_tracing_context()
    def solve_all(_: object, vectors: Array) -> Array:
        l2 = _compute_strengths(arguments, constants)[1]
        return lax.map(solve_one, (coef, l2, optimum.is_active, optimum.is_valid, vectors))

    # The solve ignores the inactive columns and leaves them at 0, which is all the masking needed.
    tangent = -lax.custom_linear_solve(multiply_by_hessian, change, solve_all, symmetric=True)
    return result, tangent if optimum.bound_side is None else tangent + bound_change
