"""Give a function all calls of the enclosing `vmap`s at once, as batches of K problems."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from jaxreg.runtime.arrays import compute_batch_size
from jaxreg.runtime.compilation import solver_tracing_context

# `custom_vmap` would trace a function once for each `vmap` and once more. A primitive traces it
# only when it is lowered.
_whole_batch_p = Primitive("jaxreg_whole_batch")
_whole_batch_p.multiple_results = True


def _call_on_leaves(
    *leaves: Array, function: Callable, structure: Any, depth: int, results: tuple
) -> list:
    with solver_tracing_context():
        return jax.tree.leaves(function(structure.unflatten(leaves), depth))


def _evaluate_shapes(*leaves: Any, depth: int, results: tuple, **_: Any) -> list:
    batch_shape = get_batch_shape(leaves, depth)
    return [jax.core.ShapedArray((*batch_shape, *result.shape), result.dtype) for result in results]


def _add_batch_axis(
    _: Any, leaves: tuple, axes: tuple, depth: int, **params: Any
) -> tuple[list, list]:
    if all(axis is None for axis in axes):
        results = _whole_batch_p.bind(*leaves, depth=depth, **params)
        return results, [None] * len(results)
    pairs = zip(leaves, axes, strict=True)
    moved = (leaf[None] if axis is None else jnp.moveaxis(leaf, axis, 0) for leaf, axis in pairs)
    results = _whole_batch_p.bind(*moved, depth=depth + 1, **params)
    return results, [0] * len(results)


_whole_batch_p.def_impl(_call_on_leaves)
_whole_batch_p.def_abstract_eval(_evaluate_shapes)
batching.fancy_primitive_batchers[_whole_batch_p] = _add_batch_axis
mlir.register_lowering(_whole_batch_p, mlir.lower_fun(_call_on_leaves, multiple_results=True))


def call_on_whole_batch[Tree](
    function: Callable[[Any, int], Tree], arguments: Any, like: Tree
) -> Tree:
    """Call `function(arguments, depth)` once for all calls of the `depth` enclosing `vmap`s.

    Each `vmap` gives every argument a leading axis, of length 1 if it does not map that argument.
    The results must have all those axes in full, followed by the shapes in `like`. There is no
    derivative.
    """
    leaves, structure = jax.tree.flatten(arguments)
    result_leaves, result_structure = jax.tree.flatten(like)
    results = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in result_leaves)
    params = {"function": function, "structure": structure, "depth": 0, "results": results}
    return jax.tree.unflatten(result_structure, _whole_batch_p.bind(*leaves, **params))


def get_batch_shape(tree: Any, depth: int) -> tuple[int, ...]:
    """Return the shape to which the `depth` leading axes of all arrays broadcast."""
    return jnp.broadcast_shapes(*(leaf.shape[:depth] for leaf in jax.tree.leaves(tree)))


def gather_problems[Tree](tree: Tree, batch_shape: tuple[int, ...], problems: Array) -> Tree:
    """Merge the batch axes and the problem axis of length 1 into an axis of `problems` (K,).

    An array that no `vmap` maps keeps a length of 1, and is not copied.
    """
    depth = len(batch_shape)

    def gather_array(values: Array) -> Array:
        flat = values.reshape(-1, *values.shape[depth + 1 :])
        if len(flat) == 1:
            return flat
        sources = np.broadcast_to(np.arange(len(flat)).reshape(values.shape[:depth]), batch_shape)
        return flat.at[jnp.asarray(sources.ravel(), jnp.int32)[problems]].get(
            mode="promise_in_bounds"
        )

    return jax.tree.map(gather_array, tree)


def map_problem_groups[Tree](
    function: Callable[[Array], Tree], count: int, max_size: float
) -> Tree:
    """Call `function(problems)` on groups of at most `max_size`, and join the results."""
    size = compute_batch_size(count, max_size)
    if size == count:
        return function(jnp.arange(count))
    groups = np.minimum(np.arange(math.ceil(count / size) * size), count - 1).reshape(-1, size)
    results = lax.map(function, groups)
    return jax.tree.map(lambda values: values.reshape(-1, *values.shape[2:])[:count], results)
