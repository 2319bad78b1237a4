"""Look up a family by name, or check a caller's own."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxreg.errors import listing
from jaxreg.families.base import Family
from jaxreg.families.binomial import BINOMIAL
from jaxreg.families.gaussian import GAUSSIAN
from jaxreg.families.multinomial import MULTINOMIAL
from jaxreg.families.poisson import POISSON
from jaxreg.runtime.arrays import Array

FAMILIES: dict[str, Family] = {
    family.name: family for family in (GAUSSIAN, BINOMIAL, MULTINOMIAL, POISSON)
}
PROBE_ROW_COUNT = 7


def is_registered(family: Family) -> bool:
    """Return whether `family` is the one that its name looks up, so that it can be saved."""
    registered = FAMILIES.get(family.name)
    return registered is not None and (family.loss, family.mean) == (
        registered.loss,
        registered.mean,
    )


def _trace_on_one_row(
    role: str, function: Callable[[Array, Array], Array], dtype: DTypeLike
) -> Any:
    """Return the jaxpr of `function(y, eta)`, after checking that it is elementwise."""
    rows = jax.ShapeDtypeStruct((PROBE_ROW_COUNT,), dtype)
    row = jax.ShapeDtypeStruct((), dtype)
    try:
        shape = jax.eval_shape(function, rows, rows).shape
        if shape == rows.shape:
            return jax.make_jaxpr(function)(row, row)
    except (TypeError, ValueError, AttributeError, IndexError) as error:
        raise ValueError(
            f"The family's {role} must be an elementwise function written with jax.numpy, "
            f"but calling it failed: {error}"
        ) from error
    raise ValueError(
        f"The family's {role} must return one value per row, not a sum or a mean: for "
        f"{PROBE_ROW_COUNT} rows it returned the shape {shape}."
    )


def _trace_loss(family: Family, dtype: DTypeLike) -> Any:
    # A new function each time, because JAX caches traces by the function's identity.
    return _trace_on_one_row("loss", lambda y, eta: family.compute_loss(y, eta), dtype)


def resolve_family(family: Any, dtype: DTypeLike) -> Family:
    """Return the family for a name, or a caller's family in a form that is safe to compile."""
    if isinstance(family, str) and family in FAMILIES:
        return FAMILIES[family]
    if not isinstance(family, Family):
        raise ValueError(
            f"family must be one of {listing(list(FAMILIES))} or a jaxreg.Family, not {family!r}."
        )
    if is_registered(family):
        return family
    if not isinstance(family.parameters, tuple):
        raise ValueError(f"A family's parameters must be a tuple, not {family.parameters!r}.")
    loss = _trace_loss(family, dtype)
    mean = _trace_on_one_row("mean", lambda _, eta: family.inverse_link(eta), dtype)
    parameter_ids = {id(leaf) for leaf in jax.tree.leaves(family.parameters)}
    captured = [value for value in (*loss.consts, *mean.consts) if id(value) not in parameter_ids]
    if any(isinstance(value, jax.core.Tracer) for value in captured):
        # The loss closes over values that the caller is transforming. They become parameters.
        def compute_loss(y: Array, eta: Array, *values: Array) -> Array:
            return jnp.vectorize(lambda *row: jax.core.eval_jaxpr(loss.jaxpr, values, *row)[0])(
                y, eta
            )

        return Family(compute_loss, name=family.name, parameters=tuple(loss.consts))
    # A function that reads a variable which has since changed must not reuse its old program.
    if parameter_ids:
        zeros = jax.tree.map(jnp.zeros_like, family.parameters)
        loss = _trace_loss(replace(family, parameters=zeros), dtype)
    digest = hashlib.sha256(f"{loss}{mean}{[value.tolist() for value in captured]}".encode())
    return replace(family, program_digest=digest.digest())


def check_offset(family: Family, offset: Any) -> None:
    """Raise unless `family` takes an offset or `offset` is None."""
    if offset is not None and family.is_multiclass:
        raise ValueError(
            'offset must be None when family="multinomial": it would move every class alike, '
            "so a multinomial takes none."
        )
