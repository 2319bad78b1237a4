"""Solve a linear system in the objective's Hessian, on the active columns of one fit."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, cast

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve
from jax.scipy.sparse.linalg import cg

from jaxreg.autodiff.transforms import compute_batch_max
from jaxreg.families.curvature import Curvature
from jaxreg.runtime.arrays import compute_reciprocal, take_submatrix
from jaxreg.solvers.losses import RowLoss
from jaxreg.solvers.matrix_free import multiply_hessian

MIN_SYSTEM_SIZE = 48  # below this a smaller size saves nothing
SINGULAR_ULPS = 4


class HessianSystem(NamedTuple):
    """The second derivatives of one problem's objective at a point."""

    loss: RowLoss
    gram: Array | None  # (1, q, q) of the centered columns of X, where it is at hand
    coef: Array  # (d,)
    l2: Array  # (d,)
    is_active: Array  # (d,)


def _solve_symmetric(matrix: Array, vector: Array) -> Array:
    """Apply the pseudo-inverse of a `matrix` (m, m) with a unit diagonal."""
    eps = jnp.finfo(matrix.dtype).eps
    lower = lax.linalg.cholesky(matrix, symmetrize_input=False)
    is_singular = ~jnp.all(jnp.diagonal(lower) ** 2 > SINGULAR_ULPS * len(matrix) * eps)

    def solve_by_eigenvectors() -> Array:
        values, vectors = jnp.linalg.eigh(matrix)
        values = jnp.where(values > SINGULAR_ULPS * eps * values[-1], values, 0)
        return vectors @ (vector @ vectors * compute_reciprocal(values))

    return lax.cond(
        compute_batch_max(is_singular),
        solve_by_eigenvectors,
        lambda: cho_solve((lower, True), vector),
    )


def _solve_explicitly(size: int, system: HessianSystem, vector: Array) -> Array:
    """Solve with a matrix of `size` columns, which must hold the active ones and the constant."""
    indices = jnp.arange(len(vector))
    loss = system.loss
    if size < len(vector):
        indices = lax.top_k((system.is_active | (indices == 0)).astype(jnp.float32), size)[1]
        loss = loss if system.gram is not None else loss.take_columns(indices[None])
    if system.gram is None:
        matrix = loss.compute_hessian(system.coef[indices][None, None], vector.dtype).matrix[0]
    else:
        matrix = (
            take_submatrix(system.gram, indices[None])[0] if size < len(vector) else system.gram[0]
        )
        inverse_scale = loss.inverse_scale[0, 0, indices]
        matrix = matrix * inverse_scale * inverse_scale[:, None]
    diagonal = jnp.diagonal(matrix) + system.l2[indices]
    scale = jnp.where(system.is_active[indices], compute_reciprocal(jnp.sqrt(diagonal)), 0)
    is_used = (scale > 0) & (scale > 0)[:, None]
    matrix = jnp.where(
        jnp.eye(size, dtype=bool), 1, jnp.where(is_used, matrix * scale * scale[:, None], 0)
    )
    solution = scale * _solve_symmetric(matrix, scale * vector[indices])
    return jnp.zeros_like(vector).at[indices].set(solution)


def _invert_through_kernel(
    system: HessianSystem, curvature: Curvature, mean_curvature: Array
) -> tuple[Callable[[Array], Array], Array]:
    """Invert through the n x n kernel, which is exact if all active columns have a ridge, or none.

    Also returns whether the ridge is lost in rounding, so that this is a pseudo-inverse.
    """
    eps = jnp.finfo(system.coef.dtype).eps
    # A column without a ridge stands in as one with far less than any other has.
    least = jnp.min(jnp.where(system.is_active & (system.l2 > 0), system.l2, jnp.inf))
    l2 = jnp.where(system.l2 > 0, system.l2, jnp.minimum(least / 1000, mean_curvature))
    scale = jnp.where(system.is_active, compute_reciprocal(jnp.sqrt(l2)), 0)
    rows = curvature.compute_root(system.loss.X, system.loss.get_layout())[0] * scale
    values, vectors = jnp.linalg.eigh(rows @ rows.T)
    inverse_values = compute_reciprocal(
        jnp.where(values > 8 * SINGULAR_ULPS * eps * values[-1], values, 0)
    )
    is_singular = jnp.isinf(least) | (100 * eps * values[-1] > 1)

    def apply_in_row_space(vector: Array, gains: Array) -> Array:
        return vectors @ (rows @ vector @ vectors * gains) @ rows

    def apply_inverse(vector: Array) -> Array:
        inside = apply_in_row_space(
            scale * vector, inverse_values * compute_reciprocal(values + jnp.isfinite(least))
        )
        outside = scale * vector
        for _ in range(2):  # the second projection removes the rounding error of the first
            outside -= apply_in_row_space(outside, inverse_values)
        return scale * (inside + jnp.where(is_singular, 0, outside))

    return apply_inverse, is_singular


def _solve_iteratively(max_kernel_size: int, system: HessianSystem, vector: Array) -> Array:
    """Solve by conjugate gradients, with no d x d matrix. The result is NaN if they fail."""
    loss = system.loss
    eps = float(jnp.finfo(vector.dtype).eps)
    raw = loss.unstandardize_coef(system.coef[None, None])
    curvature = loss.compute_curvature(loss.X, loss.weights, loss.response, raw)
    mean_curvature = curvature.diagonal.sum()

    def multiply_system(step: Array) -> Array:
        product = multiply_hessian(loss, curvature, 1, step[None, None])[0, 0]
        return jnp.where(system.is_active, product + system.l2 * step, 0)

    if loss.X.shape[0] <= max_kernel_size and not loss.family.is_multiclass:
        precondition, is_singular = _invert_through_kernel(system, curvature, mean_curvature)
    else:
        precondition = partial(jnp.multiply, system.is_active / (mean_curvature + system.l2))
        is_singular = jnp.array(False)
    size = jnp.max(jnp.abs(vector))
    target = vector * compute_reciprocal(size)
    start = precondition(target)
    roundoff = eps * mean_curvature * jnp.sqrt(system.is_active.sum()) * jnp.linalg.norm(start)
    max_step_count = cast(
        int, jnp.where(is_singular, 0, 100 + 10 * min(loss.X.shape[0], len(vector)))
    )
    solution = cg(
        multiply_system,
        target,
        start,
        tol=eps**0.75,
        atol=10 * roundoff,
        maxiter=max_step_count,
        M=precondition,
    )[0]
    error = jnp.linalg.norm(multiply_system(solution) - target)
    is_solved = is_singular | (error <= eps**0.3 * jnp.linalg.norm(target) + 100 * roundoff)
    return jnp.where(is_solved, size * solution, jnp.nan)


def solve_hessian_system(system: HessianSystem, vector: Array, max_hessian_size: int) -> Array:
    """Return the step (d,) that changes the gradient by `vector` on the active columns.

    If some of those are aliased, it is the least-squares step that is shortest in columns scaled to
    the same curvature.
    """
    size = len(vector)
    largest = (
        size if system.gram is not None else min(size, 2 * system.loss.X.shape[0], max_hessian_size)
    )
    sizes = [largest]
    while sizes[0] >= 2 * MIN_SYSTEM_SIZE:
        sizes.insert(0, math.ceil(sizes[0] / 2))
    methods: list[Callable] = [partial(_solve_explicitly, size) for size in sizes]
    if largest < size:
        methods.append(partial(_solve_iteratively, max_hessian_size))
    choice = jnp.sum(compute_batch_max(system.is_active[1:].sum()) + 1 > jnp.array(sizes))
    return lax.switch(choice, methods, system, jnp.where(system.is_active, vector, 0))
