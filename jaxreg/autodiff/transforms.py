"""Tools for code that runs under a caller's `vmap` and `grad`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero

from jaxreg.runtime.compilation import solver_tracing_context


@custom_vmap
def compute_batch_max(value: Array) -> Array:
    """Return the largest `value` over every enclosing `vmap`.

    A branch on this stays a branch, whereas a branch on a mapped value runs both sides.
    """
    return value


@compute_batch_max.def_vmap
def _reduce_batch_axis(size: int, is_batched: Any, value: Array) -> tuple[Array, bool]:
    return compute_batch_max(value.max(axis=0) if is_batched[0] else value), False


@jax.custom_jvp
def replace_invalid(values: Array, is_valid: Array, substitute: Array) -> Array:
    """Replace the `values` that are not valid, but pass their derivatives on."""
    return jnp.where(is_valid, values, substitute)


replace_invalid.defjvp(lambda primals, tangents: (replace_invalid(*primals), tangents[0]))


def compute_tangent[Tree](function: Callable[[Any], Tree], primals: Any, tangents: Any) -> Tree:
    """Return the tangent of `function(primals)`, doing no work for symbolic zeros."""
    leaves, structure = jax.tree.flatten(primals)
    nonzero_tangents = {
        index: tangent
        for index, tangent in enumerate(jax.tree.leaves(tangents))
        if not isinstance(tangent, SymbolicZero) and tangent.dtype != jax.dtypes.float0
    }

    def apply_to_varying(varying: dict[int, Array]) -> Tree:
        new_leaves = [varying.get(*pair) for pair in enumerate(leaves)]
        return function(jax.tree.unflatten(structure, new_leaves))

    varying = {index: leaves[index] for index in nonzero_tangents}
    return jax.jvp(apply_to_varying, (varying,), (nonzero_tangents,))[1]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def attach_derivative(function: Callable[[Any], Array], value: Array, arguments: Any) -> Array:
    """Return `value`, which equals `function(arguments)`, with that function's derivatives."""
    return value


@partial(attach_derivative.defjvp, symbolic_zeros=True)
@solver_tracing_context()
def _differentiate_function(function: Callable, primals: tuple, tangents: tuple) -> tuple:
    return attach_derivative(function, *primals), compute_tangent(function, primals[1], tangents[1])
