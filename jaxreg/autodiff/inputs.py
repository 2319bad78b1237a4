"""Check what can be checked while tracing, and mark the values that turn out to be invalid."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg.autodiff.transforms import replace_invalid
from jaxreg.families.base import MAX_CLASS_COUNT, Family
from jaxreg.families.registry import check_offset, resolve_family
from jaxreg.matrices.base import is_sparse
from jaxreg.penalties.base import Interval


class Data(NamedTuple):
    """The arguments that do not depend on the penalty, in one floating type."""

    X: Array  # (n, p)
    y: Array  # (n,)
    weights: Array  # (n,)
    offset: Array | None  # (n,)
    family: Family
    standardize: Array  # ()
    fit_intercept: Array  # ()
    bounds: Interval | None  # (p,) each
    # What rounding float64 NumPy arrays to float32 removed. It is added back after centering.
    X_remainder: Array | None = None
    y_remainder: Array | None = None


def convert_to_array(value: Any, name: str) -> Any:
    """Return a JAX or NumPy array of real numbers, without any work on a device."""
    if is_sparse(value):
        raise ValueError(
            f"{name} must be dense here; jaxreg.fit, path and cv take sparse matrices."
        )
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
        array: Any = jnp.asarray(value)
    else:
        array = value if isinstance(value, jax.Array) else np.asarray(value)
    if not (jnp.issubdtype(array.dtype, jnp.floating) or array.dtype.kind in "biu"):
        raise ValueError(
            f"{name} must hold real numbers, not {array.dtype}. Classes are 0 and 1 here; "
            "jaxreg.fit takes labels and tables."
        )
    return array


def check_shape(value: Any, name: str, shape: tuple[int, ...], dtype: Any) -> Any:
    """Return `value` as an array of `dtype`, if it has `shape`."""
    array = convert_to_array(value, name)
    if array.shape != shape:
        requirement = f"have the shape {shape}" if shape else "be a single number"
        advice = " Use jax.vmap for a batch." if array.ndim > len(shape) else ""
        raise ValueError(f"{name} must {requirement}, but its shape is {array.shape}.{advice}")
    with np.errstate(over="ignore"):
        return array if array.dtype == dtype else array.astype(dtype)


def _set_class_count(family: Family, n_classes: Any, y: Any) -> Family:
    if not family.is_multiclass:
        if n_classes is not None:
            raise ValueError('n_classes goes with family="multinomial".')
        return family
    if n_classes is None and isinstance(y, jax.core.Tracer):
        raise ValueError(
            "y is being traced, so a multinomial needs n_classes=, as a Python integer."
        )
    if n_classes is None:
        n_classes = int(np.max(np.asarray(y), initial=1, where=np.isfinite(np.asarray(y)))) + 1
    if not isinstance(n_classes, int | np.integer) or not 2 <= n_classes <= MAX_CLASS_COUNT:
        raise ValueError(f"There must be 2 to {MAX_CLASS_COUNT:,} classes, not {n_classes!r}.")
    return replace(family, n_classes=int(n_classes))


def _read_bounds(lower: Any, upper: Any, column_count: int, dtype: Any) -> Interval | None:
    def read_bound(bound: Any, name: str, default: float) -> Array:
        values = convert_to_array(default if bound is None else bound, name)
        values = values if values.ndim else values + np.zeros(column_count, dtype)
        return check_shape(values, name, (column_count,), dtype)

    if lower is None and upper is None:
        return None
    return Interval(read_bound(lower, "lower", -np.inf), read_bound(upper, "upper", np.inf))


def _compute_remainder(original: Any, rounded: Any) -> Any:
    if not isinstance(original, np.ndarray) or original.itemsize <= rounded.itemsize:
        return None
    with np.errstate(all="ignore"):
        return np.nan_to_num(
            (original - rounded).astype(rounded.dtype), copy=False, posinf=0, neginf=0
        )


def read_data(
    X: Any,
    y: Any,
    family: Any,
    weights: Any = None,
    offset: Any = None,
    lower: Any = None,
    upper: Any = None,
    n_classes: Any = None,
    standardize: Any = True,
    fit_intercept: Any = True,
) -> Data:
    """Check shapes and types. X and y decide the precision, which is at least float32."""
    X = convert_to_array(X, "X")
    y = convert_to_array(y, "y")
    if X.ndim != 2 or 0 in X.shape:
        raise ValueError(f"X must be a matrix with rows and columns, but its shape is {X.shape}.")
    float_types = [array.dtype for array in (X, y) if jnp.issubdtype(array.dtype, jnp.floating)]
    float_types = [jax.dtypes.canonicalize_dtype(dtype) for dtype in float_types]
    dtype = jnp.result_type(*float_types, jnp.float32 if float_types else float)
    row_count, column_count = X.shape
    family = _set_class_count(resolve_family(family, dtype), n_classes, y)
    check_offset(family, offset)
    rounded_X = check_shape(X, "X", X.shape, dtype)
    rounded_y = check_shape(y, "y", (row_count,), dtype)
    return Data(
        X=rounded_X,
        y=rounded_y,
        weights=check_shape(
            np.ones(row_count) if weights is None else weights, "weights", (row_count,), dtype
        ),
        offset=None if offset is None else check_shape(offset, "offset", (row_count,), dtype),
        family=family,
        standardize=check_shape(standardize, "standardize", (), bool),
        fit_intercept=check_shape(fit_intercept, "fit_intercept", (), bool),
        bounds=_read_bounds(lower, upper, column_count, dtype),
        X_remainder=_compute_remainder(X, rounded_X),
        y_remainder=_compute_remainder(y, rounded_y) if family.is_quadratic else None,
    )


def sanitize_values(values: Array, is_valid: Array, substitute: float) -> tuple[Array, Array]:
    """Return `values` with a substitute for the invalid ones, and whether all were valid."""
    return replace_invalid(values, is_valid, jnp.asarray(substitute, values.dtype)), is_valid.all()


def sanitize_rows(data: Data) -> tuple[Data, Array]:
    """Sanitize y, the weights, the offset and the bounds, and return whether they were valid."""
    substitute = 0 if data.family.is_multiclass else 0.5
    y, is_valid = sanitize_values(data.y, data.family.validate_response(data.y), substitute)
    is_usable = jnp.isfinite(data.weights) & (data.weights >= 0) & jnp.any(data.weights > 0)
    weights, are_weights_valid = sanitize_values(data.weights, is_usable, 1)
    data = data._replace(y=y, weights=weights)
    is_valid &= are_weights_valid
    if data.offset is not None:
        offset, is_offset_valid = sanitize_values(data.offset, jnp.isfinite(data.offset), 0)
        data = data._replace(offset=offset)
        is_valid &= is_offset_valid
    if data.bounds is not None:
        lower, is_lower_valid = sanitize_values(data.bounds.lower, data.bounds.lower <= 0, 0)
        upper, is_upper_valid = sanitize_values(data.bounds.upper, data.bounds.upper >= 0, 0)
        data = data._replace(bounds=Interval(lower, upper))
        is_valid &= is_lower_valid & is_upper_valid
    return data, is_valid


def sanitize_penalty(factor: Array, l1_ratio: Array) -> tuple[Array, Array, Array]:
    """Sanitize the penalty factors and the l1 ratio, and return whether they were valid."""
    factor, is_factor_valid = sanitize_values(factor, factor >= 0, 1)
    l1_ratio, is_ratio_valid = sanitize_values(l1_ratio, (l1_ratio >= 0) & (l1_ratio <= 1), 1)
    return factor, l1_ratio, is_factor_valid & is_ratio_valid
