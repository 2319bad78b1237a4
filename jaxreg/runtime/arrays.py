"""Control flow and indexing that run eagerly on NumPy arrays and are traced on JAX arrays.

The solver is written once against these functions and the namespace `xp` of its arguments.

Shape letters: K problems (folds or targets), C lambdas in a chunk, Q classes, n rows, q columns of
X including the constant, d = Q q coefficients, m columns in a working set. A leading axis of
length 1 stands for a value that all K problems share.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

type Array = Any  # a NumPy array, a JAX array or a tracer

_NUMPY_TYPES = (np.ndarray, np.generic, bool, int, float)
IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
_ALIGNMENT_BYTES = 64


def is_eager(array: Array) -> bool:
    """Return whether `array` is a NumPy or Python value, whose contents are known."""
    return isinstance(array, _NUMPY_TYPES)


def get_namespace(array: Array) -> Any:
    """Return `numpy` for a NumPy array and `jax.numpy` for any other."""
    return np if isinstance(array, _NUMPY_TYPES) else jnp


def run_while_loop[State](
    xp: Any, condition: Callable[[State], Array], body: Callable[[State], State], state: State
) -> State:
    """Apply `body` to `state` while `condition` holds."""
    if xp is not np:
        return lax.while_loop(condition, body, state)
    while condition(state):
        state = body(state)
    return state


def run_branch[Tree](
    predicate: Array, if_true: Callable[[], Tree], if_false: Callable[[], Tree]
) -> Tree:
    """Call one of two functions. Only a traced `predicate` puts both in the program."""
    if is_eager(predicate):
        return if_true() if predicate else if_false()
    return lax.cond(predicate, if_true, if_false)


def map_range[Tree](xp: Any, function: Callable[[Array], Tree], count: int) -> Tree:
    """Call `function(index)` for `count` indices in turn, and stack the results."""
    if xp is not np and count > 1:
        return lax.map(function, jnp.arange(count))
    results = [function(index) for index in range(count)]
    if count == 1:
        return jax.tree.map(lambda leaf: leaf[None], results[0])
    return jax.tree.map(lambda *leaves: np.stack(leaves), *results)


def select_tree[Tree](mask: Array, if_true: Tree, if_false: Tree) -> Tree:
    """Apply `where` to the leaves of two pytrees. The result may be one of them, not a copy."""
    if is_eager(mask):
        true_count = np.count_nonzero(mask)
        if true_count == np.size(mask):
            return if_true
        if true_count == 0:
            return if_false
    xp = get_namespace(mask)
    return jax.tree.map(lambda first, second: xp.where(mask, first, second), if_true, if_false)


def take_problem(values: Array, index: Array) -> Array:
    """Return entry `index` of `values` (K or 1, ...), with a leading axis of length 1."""
    if len(values) == 1:
        return values
    if is_eager(index):
        return values[index : index + 1]
    return lax.dynamic_slice_in_dim(values, index, 1)


def take_columns(values: Array, indices: Array) -> Array:
    """Gather each problem's `indices` (K, m) from `values` (K, A, d), giving (K, A, m)."""
    if not is_eager(indices) or not is_eager(values):
        return jnp.take_along_axis(values, indices[:, None], axis=2, mode="promise_in_bounds")
    if len(indices) == 1:
        return values.take(indices[0], axis=2)
    return values.reshape(-1).take(_flatten_indices(indices, values.shape))


def _flatten_indices(indices: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    starts = np.arange(0, math.prod(shape), shape[2]).reshape(*shape[:2], 1)
    return starts + indices[:, None]


def scatter_columns(values: Array, indices: Array, size: int, fill_value: float = 0) -> Array:
    """Invert `take_columns`: write `values` (K, A, m) to distinct `indices` among `size` columns.

    Under tracing, an index of `size` is padding.
    """
    shape = (max(len(values), len(indices)), values.shape[1], size)
    if is_eager(values):
        result = np.full(shape, fill_value, values.dtype)
        result.reshape(-1)[_flatten_indices(indices, shape)] = values
        return result

    def scatter_one(columns: Array, column_indices: Array) -> Array:
        filled = jnp.full(shape[1:], fill_value, columns.dtype)
        return filled.at[:, column_indices].set(columns, mode="drop", wrap_negative_indices=False)

    values = jnp.broadcast_to(values, (shape[0], *values.shape[1:]))
    return jax.vmap(scatter_one)(values, jnp.broadcast_to(indices, (shape[0], indices.shape[1])))


def take_submatrix(matrices: Array, indices: Array) -> Array:
    """Gather the rows and columns `indices` (K, m) of `matrices` (K, d, d)."""
    count = max(len(matrices), len(indices))
    size = indices.shape[1]
    if not is_eager(matrices):
        problems = jnp.arange(len(matrices))[:, None, None]
        return matrices.at[problems, indices[:, :, None], indices[:, None, :]].get(**IN_BOUNDS)
    result = np.empty((count, size, size), matrices.dtype)
    for problem in range(count):
        selected = indices[problem % len(indices)]
        rows = matrices[problem % len(matrices)].take(selected, axis=0)
        rows.take(selected, axis=1, out=result[problem], mode="clip")
    return result


def find_largest(values: Array, count: int) -> Array:
    """Return the indices (K, count) of the largest float32 `values` (K, d), in descending order."""
    if not is_eager(values):
        return lax.top_k(values, count)[1]
    if 2 * count > values.shape[1]:
        return np.argsort(-values, axis=1)[:, :count]
    indices = np.argpartition(values, -count, axis=1)[:, -count:]
    order = np.argsort(-take_columns(values[:, None], indices)[:, 0], axis=1)
    return take_columns(indices[:, None], order)[:, 0]


def find_indices(mask: Array) -> Array:
    """Return indices (1, m) that include those of `mask` (d,): exactly those, or all if traced."""
    if is_eager(mask) and mask.any():
        return np.flatnonzero(mask)[None]
    return get_namespace(mask).arange(len(mask))[None]


def compute_reciprocal(values: Array) -> Array:
    """Return 1 / values, and 0 where a value is 0."""
    is_zero = values == 0
    return ~is_zero / (values + is_zero)


def sum_last_axis(values: Array) -> Array:
    """Sum over the last axis, which is kept with length 1."""
    if is_eager(values):  # NumPy's own reduction is several times slower on short rows
        return values @ np.ones((values.shape[-1], 1), values.dtype)
    return values.sum(axis=-1, keepdims=True)


def compute_dot(first: Array, second: Array) -> Array:
    """Return the inner products over the last axis, which is kept with length 1."""
    if is_eager(first):
        return np.vecdot(first, second)[..., None]
    return (first * second).sum(axis=-1, keepdims=True)


def multiply_vectors(vectors: Array, matrices: Array) -> Array:
    """Return `vectors` (K, A, r) @ `matrices`, as one product if all K share the matrix.

    `matrices` is (K or 1, r, s), or (r, s).
    """
    if matrices.ndim == 3 and len(matrices) > 1:
        return vectors @ matrices
    matrix = matrices[0] if matrices.ndim == 3 else matrices
    return (vectors.reshape(-1, vectors.shape[2]) @ matrix).reshape(*vectors.shape[:2], -1)


def apply_weights(weights: Array, values: Array) -> Array:
    """Multiply by row weights. A weight of 0 gives 0 even if the value has overflowed."""
    return get_namespace(values).where(weights > 0, weights * values, 0)


def pad_axis(values: Array, size: int, axis: int = -1, fill_value: float = 0) -> Array:
    """Extend one axis to `size` with `fill_value`."""
    shape = list(values.shape)
    shape[axis] = size - shape[axis]
    if not shape[axis]:
        return values
    xp = get_namespace(values)
    return xp.concatenate([values, xp.full(shape, fill_value, values.dtype)], axis)


def allocate_aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Return zeros that start on a 64-byte boundary, which JAX adopts without a copy."""
    itemsize = np.dtype(dtype).itemsize
    size = math.prod(shape)
    buffer = np.zeros(size + _ALIGNMENT_BYTES // itemsize, dtype)
    start = -buffer.__array_interface__["data"][0] % _ALIGNMENT_BYTES // itemsize
    return buffer[start : start + size].reshape(shape)


def round_up_size(size: float, multiple: int = 16, classes_per_doubling: int = 8) -> int:
    """Round up to a size class, so that similar problems share compiled programs."""
    size = max(math.ceil(size), 1)
    step = max(multiple, (1 << (size - 1).bit_length()) // (2 * classes_per_doubling))
    return -(-size // step) * step


def compute_batch_size(count: int, max_size: float) -> int:
    """Return the size of the fewest equal batches of at most `max_size` that hold `count` items."""
    return math.ceil(count / math.ceil(count / max(int(max_size), 1)))
