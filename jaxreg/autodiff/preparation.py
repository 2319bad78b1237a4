"""Shift traced data near 0, scale it near 1, and do the work that no penalty changes."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxreg.autodiff.batching import (
    call_on_whole_batch,
    gather_problems,
    get_batch_shape,
    map_problem_groups,
)
from jaxreg.autodiff.inputs import Data, sanitize_rows
from jaxreg.drivers.memory_plan import get_block_rows
from jaxreg.families.base import Family, Response
from jaxreg.matrices.dense import DenseMatrix
from jaxreg.penalties.base import Interval
from jaxreg.runtime.devices import get_default_device, is_cpu
from jaxreg.solvers.moments import Moments, compute_moments
from jaxreg.solvers.problem import ORIGIN_SAMPLE_SIZE, ColumnSettings

SIZE_SAMPLE_SIZE = 5  # the rows by which one call's own values are sized
MAX_SCALED_ENTRY = 1e15  # its square fits in float32
MAX_MOMENT_GROUP_SIZE = 64  # the weight vectors that share a pass over X


class ColumnRange(NamedTuple):
    """Where some columns lie."""

    median: Array  # of a sample
    extent: Array  # the largest magnitude; inf if any entry is not finite


class TracedData(NamedTuple):
    """One call's data, as a batch of one. X, the response and the weights have derivatives."""

    X: DenseMatrix  # [1, X / column_scale - origin]
    family: Family
    response: Response  # with y - y_origin
    weights: Array  # (1, n), the largest near 1
    moments: Moments
    settings: ColumnSettings  # without penalty factors
    origin: Array  # (q,)
    y_origin: Array  # ()
    is_valid: Array  # ()

    def convert_from_data_units(self, coef: Array, intercept: Array) -> Array:
        """Return the coefficients (..., Q, q) of X, for `coef` (..., [Q,] p) and `intercept`."""
        coef = coef * self.settings.column_scale[0, 0, 1:]
        intercept = intercept + coef @ self.origin[1:] - self.y_origin
        raw = jnp.concatenate([intercept[..., None], coef], axis=-1)
        return raw if self.family.is_multiclass else raw[..., None, :]

    def convert_to_data_units(self, raw: Array, is_valid: Array) -> tuple[Array, Array]:
        """Invert `convert_from_data_units`."""
        # The shift is a constant to every derivative, but the intercept goes with it.
        intercept = raw[..., 0] + self.y_origin - raw @ jnp.where(is_valid, self.origin, 0)
        coef = raw[..., 1:] / self.settings.column_scale[0, 0, 1:]
        if self.family.is_multiclass:
            return coef, intercept - intercept.mean(axis=-1, keepdims=True)
        return coef[..., 0, :], intercept[..., 0]


def _sample_rows(values: Array, is_weighted: Array, count: int) -> Array:
    """Return `count` evenly spaced rows among those of `values` that are `is_weighted` (n,)."""
    counts = jnp.cumsum(is_weighted)
    ranks = jnp.linspace(0, 1, count) * (counts[-1] - 1)
    return values[jnp.searchsorted(counts, ranks, side="right", method="compare_all")]


def _measure_range(values: Array, is_weighted: Array, max_shift: Array) -> ColumnRange:
    magnitudes = jnp.where(is_weighted[:, None], jnp.abs(values), 0)
    median = jnp.sort(_sample_rows(values, is_weighted, ORIGIN_SAMPLE_SIZE), axis=0)[
        ORIGIN_SAMPLE_SIZE // 2
    ]
    extent = jnp.where(jnp.isfinite(values), magnitudes, jnp.inf).max(axis=0)
    return ColumnRange(jnp.clip(median, -max_shift, max_shift), extent)


_measure_shared_range = custom_vmap(_measure_range)


@_measure_shared_range.def_vmap
def _measure_batch_range(
    size: int, is_batched: Any, values: Array, is_weighted: Array, max_shift: Array
) -> tuple:
    if not is_batched[0]:  # one range for all folds, so that they can share the shifted X
        shared = _measure_shared_range(values, is_weighted.any(axis=0), max_shift.min(axis=0))
        return shared, ColumnRange._make((False, False))
    measure_each = jax.vmap(_measure_range, (0, 0 if is_batched[1] else None, 0))
    return measure_each(values, is_weighted, max_shift), ColumnRange._make((True, True))


def measure_columns(values: Array, is_weighted: Array) -> tuple[ColumnRange, Array]:
    """Measure `values` (n, p) on the rows that have weight in any call that shares them.

    Also returns the size (p,) of this call's own values. No shift is much larger than that, so rows
    that only other calls use cannot cost this one its digits.
    """
    values = lax.stop_gradient(values)
    size = jnp.abs(_sample_rows(values, is_weighted, SIZE_SAMPLE_SIZE)).max(axis=0)
    return _measure_shared_range(values, is_weighted, 4 * size), size


def _round_up_to_power_of_two(extent: Array) -> Array:
    limit = jnp.finfo(extent.dtype).maxexp - 4
    return jnp.ldexp(jnp.ones_like(extent), jnp.clip(jnp.frexp(extent)[1], -limit, limit))


def _compute_batch_moments(with_gram: bool, arguments: tuple, depth: int) -> Moments:
    batch_shape = get_batch_shape(arguments, depth)

    def compute_group(problems: Array) -> Moments:
        X, weights, fit_intercept = gather_problems(arguments, batch_shape, problems)
        weights = jnp.broadcast_to(weights, (len(problems), weights.shape[1]))
        return compute_moments(X, weights, fit_intercept, with_gram)

    moments = map_problem_groups(compute_group, math.prod(batch_shape), MAX_MOMENT_GROUP_SIZE)
    return jax.tree.map(lambda values: values.reshape(*batch_shape, 1, *values.shape[1:]), moments)


def _prepend_constant(constant: float, values: Array) -> Array:
    return jnp.pad(values, [(0, 0)] * (values.ndim - 1) + [(1, 0)], constant_values=constant)


def _prepare_response(data: Data, is_weighted: Array) -> tuple[Response, Array]:
    """Return the response, and what was subtracted from y."""
    y, offset = data.y, data.offset
    if not data.family.is_quadratic:
        family, fixed_y = lax.stop_gradient((data.family, y[None]))
        offset = None if offset is None else offset[None]
        return Response(y[None], offset, family.compute_saturated_loss(fixed_y)), jnp.zeros(
            (), y.dtype
        )
    y = y if offset is None else y - offset
    y_origin = data.fit_intercept * measure_columns(y[:, None], is_weighted)[0].median[0]
    y = y - y_origin
    return Response(
        (y if data.y_remainder is None else y + data.y_remainder)[None], None, None
    ), y_origin


def prepare_data(data: Data, with_gram: bool) -> TracedData:
    """Prepare one call's data. The shifts and scales are constants to every derivative."""
    data, is_valid = sanitize_rows(data)
    dtype = data.X.dtype
    is_weighted = data.weights > 0
    (median, extent), size = measure_columns(data.X, is_weighted)
    is_finite = jnp.isfinite(extent)
    scale = _round_up_to_power_of_two(jnp.where(is_finite, extent, 1))
    origin = jnp.where(data.fit_intercept & is_finite, median / scale, 0)
    values = data.X * (1 / scale) - origin
    if data.X_remainder is not None:
        values += data.X_remainder * (1 / scale)
    # Only a row without weight can be out of range.
    values = _prepend_constant(1, jnp.where(jnp.abs(values) < MAX_SCALED_ENTRY, values, 0))
    is_transposed = values.shape[0] < values.shape[1]
    block_rows = get_block_rows(not is_cpu(get_default_device()))
    X = DenseMatrix((values.T if is_transposed else values)[None], block_rows, is_transposed)

    response, y_origin = _prepare_response(data, is_weighted)
    weights = (data.weights / _round_up_to_power_of_two(lax.stop_gradient(data.weights).max()))[
        None
    ]
    fit_intercept = jnp.reshape(data.fit_intercept, (1, 1, 1))
    column_count = X.shape[1]
    vector = jax.ShapeDtypeStruct((1, 1, column_count), dtype)
    gram = jax.ShapeDtypeStruct((1, column_count, column_count), dtype) if with_gram else None
    arguments = lax.stop_gradient((X, weights, fit_intercept))
    moments = call_on_whole_batch(
        partial(_compute_batch_moments, with_gram), arguments, Moments(vector, vector, gram)
    )

    # On the scale of another call's outlier, this call's squares may underflow.
    min_size = float(jnp.finfo(dtype).tiny) ** 0.4
    has_underflowed = (
        (size > 0) & (size < min_size * scale) & (moments.variance[0, 0, 1:] < min_size**2)
    )
    is_valid &= jnp.all(is_finite & ~has_underflowed) & data.family.has_finite_intercept(
        data.y, is_weighted
    )
    bounds = None
    if data.bounds is not None:
        lower, upper = (
            _prepend_constant(-jnp.inf, data.bounds.lower * scale),
            _prepend_constant(jnp.inf, data.bounds.upper * scale),
        )
        bounds = Interval(lower[None, None], upper[None, None])
    origin = _prepend_constant(0, origin)
    settings = ColumnSettings(
        penalty_factor=None,
        # As in `fit`, the data counts as exact to float64. Subtracting the origin rounded nothing.
        origin=origin[None, None] * (2.0**-52 / float(jnp.finfo(dtype).eps)),
        column_scale=_prepend_constant(1, scale)[None, None],
        bounds=bounds,
        standardize=jnp.reshape(data.standardize, (1, 1, 1)),
        fit_intercept=fit_intercept,
    )
    return TracedData(
        X, data.family, response, weights, moments, settings, origin, y_origin, is_valid
    )
