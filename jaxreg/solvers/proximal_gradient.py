"""The accelerated proximal loop, which minimizes x' A x / 2 plus a penalty on the step x.

It runs one of two iterations, each one product and one proximal map. The forward-backward step
(FISTA; Beck and Teboulle, 2009) needs only products with A. The Douglas-Rachford step (Lions and
Mercier, 1979) multiplies by the inverse of A + I, and is far less sensitive to A's condition. Both
use momentum with adaptive restart (O'Donoghue and Candes, 2015).
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax

from jaxreg.penalties.base import Penalty, ProximalOperator
from jaxreg.runtime.arrays import (
    Array,
    allocate_aligned,
    compute_dot,
    get_namespace,
    is_eager,
    run_while_loop,
)
from jaxreg.runtime.compilation import kernel
from jaxreg.runtime.interpreter import call_concurrently

# The kernel's border sizes, with the number of problems in one call. Beyond the last, the product
# is most of a step, and NumPy runs the loop without a compilation.
KERNEL_BATCH_SIZES = {16: 12, 32: 12, 64: 6, 96: 6, 128: 6, 192: 1, 256: 1, 320: 1, 384: 1}
# An accelerator tests for convergence once in so many steps, as each test waits for the host.
LOCKSTEP_BLOCK_SIZE = 8
MIN_REDUCTION = 0.01


class Accuracy(NamedTuple):
    """When the loop stops: each field is (K, C, 1), or a scalar."""

    allowed_violation: Array  # inf for a finished lambda
    max_reduction: Array  # of the violation, beyond which the model is not worth following
    max_step_count: Array


class _State(NamedTuple):
    point: Array  # (K, C, r)
    extrapolated: Array
    age: Array  # (K, C, 1) steps since the last restart
    squared_change: Array  # (K, C, 1)
    step_count: Array


def _run_loop(
    compute_change: Callable[[Array], Array],
    zeros: Array,
    tolerance: Array,
    max_step_count: Array,
    restart_on_growth: bool,
    block_size: int = 1,
) -> _State:
    """Iterate point + compute_change(point) until every change is shorter than `tolerance`."""
    xp = get_namespace(zeros)
    squared_tolerance = tolerance * tolerance

    def run_step(state: _State) -> _State:
        change = compute_change(state.extrapolated)
        point = state.extrapolated + change
        velocity = point - state.point
        squared_change = compute_dot(change, change)
        keeps_momentum = compute_dot(change, velocity) >= 0
        if restart_on_growth:  # Douglas-Rachford iterates can oscillate
            keeps_momentum &= squared_change <= state.squared_change
        age = xp.where(keeps_momentum, state.age + 1, 0)
        extrapolated = point + age / (age + 1) * velocity
        return _State(point, extrapolated, age, squared_change, state.step_count + 1)

    def run_step_block(state: _State) -> _State:
        return lax.fori_loop(0, block_size, lambda _, current: run_step(current), state)

    def should_continue(state: _State) -> Array:
        is_far = (state.squared_change > squared_tolerance).any()
        return is_far & (state.step_count < max_step_count)

    initial = _State(zeros, zeros, zeros[..., :1], zeros[..., :1] + 1e30, xp.zeros((), xp.int32))
    body = run_step if block_size == 1 else run_step_block
    return run_while_loop(xp, should_continue, body, initial)


def _create_zeros(prox: ProximalOperator) -> Array:
    leaf = jax.tree.leaves(prox)[0]
    return get_namespace(leaf).zeros_like(leaf)


def run_fista(
    multiply: Callable[[Array], Array], prox: ProximalOperator, tolerance: Array, max_steps: Array
) -> tuple[Array, Array]:
    """Return the minimizer (K, C, m) and the step count, for an A whose norm is at most about 1."""

    def compute_change(point: Array) -> Array:
        return prox.apply_prox(point - multiply(point)) - point

    state = _run_loop(compute_change, _create_zeros(prox), tolerance, max_steps, False)
    # point = extrapolated + change has been rounded, so zeros come from one more proximal map.
    return prox.apply_prox(state.point - multiply(state.point)), state.step_count


def _run_douglas_rachford(
    inverse: Array, prox: ProximalOperator, tolerance: Array, max_steps: Array, block_size: int = 1
) -> tuple[Array, Array]:
    def compute_change(point: Array) -> Array:
        proximal = prox.apply_prox(point)
        return (2 * proximal - point) @ inverse - proximal

    state = _run_loop(compute_change, _create_zeros(prox), tolerance, max_steps, True, block_size)
    return prox.apply_prox(state.point), state.step_count


def _run_in_turn(
    inverse: Array, prox: ProximalOperator, tolerance: Array, max_steps: Array
) -> tuple[Array, Array]:
    """Solve one problem after another, so that its inverse stays in the processor's cache."""
    if len(inverse) == 1:
        step, step_count = _run_douglas_rachford(inverse, prox, tolerance, max_steps)
        return step, step_count[None]
    return lax.map(
        lambda parts: _run_douglas_rachford(parts[0], parts[1], parts[2], max_steps),
        (inverse, prox, tolerance),
    )


@kernel("structure")
def run_proximal_kernel(inverse: Array, vectors: Array, structure: Any) -> tuple[Array, Array]:
    """Run Douglas-Rachford on `inverse` (K, r, r), with the other arguments packed in `vectors`.

    `vectors` (V + 1, K, C, r) holds the V leaves of a proximal operator with this `structure`, and
    then the tolerances in column 0 and the step limit in column 1.
    """
    prox = structure.unflatten(list(vectors[:-1]))
    return _run_in_turn(inverse, prox, vectors[-1, ..., :1], vectors[-1, 0, 0, 1])


def pad_inverse(inverse: Array, kernel_size: int | None) -> Array:
    """Copy a NumPy `inverse` (K, r, r) into the shape of the kernel that will read it."""
    count, size = inverse.shape[:2]
    if not is_eager(inverse) or kernel_size is None:
        return inverse
    padded_count = count + -count % KERNEL_BATCH_SIZES[kernel_size]
    padded = allocate_aligned((padded_count, kernel_size, kernel_size), inverse.dtype)
    padded[:count, :size, :size] = inverse
    return padded


def _run_on_host(
    inverse: np.ndarray,
    prox: ProximalOperator,
    tolerance: np.ndarray,
    max_steps: int,
    kernel_size: int | None,
) -> tuple[np.ndarray, np.ndarray]:
    leaves, structure = jax.tree.flatten(prox)
    count, chunk_size, size = leaves[0].shape
    steps = np.zeros_like(leaves[0])
    step_counts = np.zeros(count, np.int32)
    batch_size = KERNEL_BATCH_SIZES[kernel_size] if kernel_size else None
    for start in range(0, count, batch_size or 1):
        batch = slice(start, min(start + (batch_size or 1), count))
        if np.isinf(tolerance[batch]).all():
            continue
        if batch_size is None:
            batch_prox = jax.tree.unflatten(structure, [leaf[batch] for leaf in leaves])
            results = _run_douglas_rachford(inverse[batch], batch_prox, tolerance[batch], max_steps)
            steps[batch], step_counts[batch] = results
            continue
        used = batch.stop - start
        shape = (len(leaves) + 1, batch_size, chunk_size, inverse.shape[1])
        vectors = allocate_aligned(shape, inverse.dtype)
        for packed, leaf in zip(vectors, leaves, strict=False):
            packed[:used, :, :size] = leaf[batch]
        vectors[-1, :used, :, :1] = tolerance[batch]
        vectors[-1, used:, :, 0] = np.inf
        vectors[-1, 0, 0, 1] = max_steps
        matrices = inverse[start : start + batch_size]
        padded_steps, padded_counts = run_proximal_kernel.run_on_host(matrices, vectors, structure)
        steps[batch] = padded_steps[:used, :, :size]
        step_counts[batch] = padded_counts[:used]
    return steps, step_counts


def run_douglas_rachford(
    inverse: Array,
    prox: ProximalOperator,
    tolerance: Array,
    max_steps: Array,
    is_lockstep: bool,
    kernel_size: int | None,
) -> tuple[Array, Array]:
    """Return the minimizers (K, C, r) and the step counts, given `pad_inverse` of (A + I)^-1."""
    if is_eager(inverse):
        return call_concurrently(
            np.inf, partial(_run_on_host, inverse, prox, tolerance, max_steps, kernel_size)
        )
    if is_lockstep:
        return _run_douglas_rachford(inverse, prox, tolerance, max_steps, LOCKSTEP_BLOCK_SIZE)
    return _run_in_turn(inverse, prox, tolerance, max_steps)


def solve_proximal_subproblem(
    run_loop: Callable[[ProximalOperator, Array, Array], tuple[Array, Array]],
    penalty: Penalty,
    coef: Array,
    gradient: Array,
    preconditioner: Array,
    damping: Array,
    accuracy: Accuracy,
) -> tuple[Array, Array]:
    """Minimize gradient . step + damping step' H step / 2 + penalty(coef + step) in float32.

    `run_loop` works with A = P H P, for the diagonal `preconditioner` P (K, C or 1, r). Returns the
    new coefficients, and the step counts (K or 1, 1, 1).
    """
    xp = get_namespace(coef)
    violation = penalty.compute_kkt_violation(coef, gradient)
    scaled = violation * preconditioner
    # Slopes are counted in units of the largest violation, which keeps float32 in range.
    unit = scaled.max(axis=2, keepdims=True)
    unit = unit + (unit == 0)
    scaled = scaled / unit
    reduction = accuracy.allowed_violation / violation.max(axis=2, keepdims=True)
    norm = xp.maximum(xp.sqrt(compute_dot(scaled, scaled)), 1)
    # A step's length understates the violation, so a loop that aimed for little would gain nothing.
    reduction = xp.where(xp.isfinite(reduction), xp.minimum(reduction, MIN_REDUCTION), xp.inf)
    tolerance = norm * xp.maximum(reduction, accuracy.max_reduction)
    step_unit = preconditioner * (unit / damping)
    prox = penalty.build_prox(coef, gradient, step_unit, preconditioner / unit, np.float32)
    step, step_count = run_loop(prox, tolerance.astype(np.float32), accuracy.max_step_count)
    return penalty.apply_step(prox, coef, step, step_unit), xp.reshape(step_count, (-1, 1, 1))
