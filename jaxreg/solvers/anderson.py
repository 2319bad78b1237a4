"""Anderson acceleration (Walker and Ni, 2011) of Newton steps that share an inexact Hessian."""

from typing import NamedTuple

from jaxreg.runtime.arrays import Array, compute_dot, get_namespace

# A difference of steps that Gram-Schmidt shrinks below this share is too uncertain to use.
MIN_INDEPENDENT_SHARE = 1e-3


class AndersonHistory(NamedTuple):
    """The last iterate (K, C, m), and H earlier differences (K, C, H, m), the newest first."""

    step: Array
    target: Array  # the iterate plus its step
    step_differences: Array  # orthonormal or 0
    target_differences: Array


def create_history(like: Array, depth: int) -> AndersonHistory:
    """Return an empty history, from which `depth` differences will be combined."""
    xp = get_namespace(like)
    differences = xp.zeros((*like.shape[:2], depth - 1, like.shape[2]), like.dtype)
    return AndersonHistory(xp.zeros_like(like), xp.zeros_like(like), differences, differences)


def _combine_vectors(weights: Array, vectors: Array) -> Array:
    return get_namespace(vectors).einsum("kch,kchm->kcm", weights[..., 0], vectors)


def apply_anderson(
    history: AndersonHistory, coef: Array, target: Array, has_history: Array
) -> tuple[Array, AndersonHistory]:
    """Return the combination of `target` and earlier ones whose step is shortest.

    A lambda that does not `has_history` (K, C, 1) gets `target`, and forgets the earlier ones.
    """
    xp = get_namespace(coef)
    step = target - coef
    step_difference = step - history.step
    initial_square = compute_dot(step_difference, step_difference)
    overlaps = compute_dot(history.step_differences, step_difference[:, :, None])
    step_difference = step_difference - _combine_vectors(overlaps, history.step_differences)
    target_difference = (
        target - history.target - _combine_vectors(overlaps, history.target_differences)
    )
    square = compute_dot(step_difference, step_difference)
    is_usable = square > MIN_INDEPENDENT_SHARE**2 * initial_square
    normalizer = is_usable / xp.sqrt(square + ~is_usable)

    def prepend_difference(difference: Array, earlier: Array) -> Array:
        joined = xp.concatenate([(difference * normalizer)[:, :, None], earlier], axis=2)
        return joined * has_history[..., None]

    steps = prepend_difference(step_difference, history.step_differences)
    targets = prepend_difference(target_difference, history.target_differences)
    mixed = target - _combine_vectors(compute_dot(steps, step[:, :, None]), targets)
    return mixed, AndersonHistory(step, target, steps[:, :, :-1], targets[:, :, :-1])
