"""From prepared data and a penalty to differentiable solutions in the data's units."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg.autodiff import implicit
from jaxreg.autodiff.batched_solver import (
    BatchedFits,
    LambdaInputs,
    Limits,
    ProblemInputs,
    fit_start_in_batch,
    solve_in_batch,
)
from jaxreg.autodiff.inputs import Data, sanitize_penalty, sanitize_values
from jaxreg.autodiff.path_loop import StaticSettings
from jaxreg.autodiff.preparation import TracedData
from jaxreg.runtime.arrays import compute_reciprocal
from jaxreg.runtime.devices import get_default_device, is_cpu
from jaxreg.solvers.config import SolverConfig
from jaxreg.solvers.problem import (
    Standardization,
    compute_deviation,
    is_unbounded,
    remove_class_shifts,
    standardize_columns,
)
from jaxreg.solvers.ridge import RIDGE_GRID_MARGIN


class Solution(NamedTuple):
    """What `solve` returns: a pytree of JAX arrays. From `solve_path` each has a leading L axis.

    Attributes
    ----------
    coef : Array, shape (p,), or (classes, p) for a multinomial
        In the data's own units. Zeros are exact.
    intercept : Array, shape (), or (classes,)
    converged : Array, shape ()
        Whether `kkt` is within `tol`, or at the rounding floor.
    kkt : Array, shape ()
        The largest violation of the optimality conditions, free of units.
    n_iter : Array, shape ()
        The solver's steps, which neighbouring lambdas share; 0 for a closed form or ``lam=0``.
    """

    coef: Array
    intercept: Array
    converged: Array
    kkt: Array
    n_iter: Array


class _Penalized(NamedTuple):
    """One call's data with its penalty."""

    inputs: ProblemInputs  # without derivatives
    standardization: Standardization
    arguments: implicit.Arguments
    constants: implicit.Constants


def read_static_settings(
    data: Data, lambdas: Any, factor: Any, l1_ratio: Any, config: SolverConfig
) -> StaticSettings:
    """Look at those arguments that are not being traced."""
    lambdas, factor, l1_ratio, standardize, fit_intercept = (
        None if value is None or isinstance(value, jax.core.Tracer) else np.asarray(value)
        for value in (lambdas, factor, l1_ratio, data.standardize, data.fit_intercept)
    )
    has_free_column = None if factor is None else not factor.all()
    # Without an intercept, standardizing leaves a constant column unpenalized.
    if not has_free_column and not fit_intercept and (standardize is None or standardize):
        has_free_column = None
    return StaticSettings(
        may_have_zero_lambda=lambdas is None or not lambdas.all(),
        has_free_column=has_free_column,
        l1_ratio=float(l1_ratio) if l1_ratio in (0, 1) else None,
        is_accelerator=config.force_device_executor or not is_cpu(get_default_device()),
        config=config,
    )


def _apply_penalty(data: TracedData, lambdas: Array, factor: Array, l1_ratio: Array) -> _Penalized:
    factor, l1_ratio, is_valid = sanitize_penalty(factor, l1_ratio)
    factor = jnp.pad(factor, (1, 0))
    settings = data.settings._replace(penalty_factor=factor[None, None])
    is_valid = (is_valid & data.is_valid)[None]
    inputs = ProblemInputs(
        data.X,
        data.response,
        data.weights,
        data.moments,
        settings,
        l1_ratio.reshape(1, 1, 1),
        None,
        is_valid,
    )
    inputs = lax.stop_gradient(inputs)
    standardization = standardize_columns(data.family, inputs.moments, inputs.settings)
    arguments = implicit.Arguments(
        X=data.X,
        family=data.family,
        response=data.response._replace(saturated_loss=None),
        weights=data.weights / data.weights.sum(),
        penalty_factor=jnp.where(jnp.isfinite(factor), factor, 0),
        lambdas=lambdas,
        l1_ratio=l1_ratio,
        bounds=settings.bounds,
    )
    constants = implicit.Constants(
        center=standardization.center,
        inverse_scale=standardization.inverse_scale,
        variance=compute_deviation(inputs.moments, inputs.settings.origin)[0, 0] ** 2,
        column_scale=inputs.settings.column_scale[0, 0],
        standardize=inputs.settings.standardize[0, 0, 0],
        gram=inputs.moments.gram,
    )
    return _Penalized(inputs, standardization, arguments, constants)


def _differentiate_fits(
    penalized: _Penalized, result: BatchedFits, is_smooth: Array, config: SolverConfig
) -> tuple[Array, Array | None]:
    """Return the coefficients (L, d) with their derivatives, and the bounds that they follow."""
    fits, bound_side = result
    is_active = penalized.standardization.columns.is_usable[0] & ((fits.coef != 0) | is_smooth)
    if bound_side is not None:
        bound_side = bound_side * is_active
        is_active &= bound_side == 0
    optimum = implicit.Optimum(fits.coef, is_active, fits.is_valid, bound_side)
    arguments = (config.max_hessian_size, optimum, penalized.arguments, penalized.constants)
    return implicit.attach_implicit_derivative(*arguments), bound_side


def solve_prepared(
    data: TracedData,
    lambdas: Array,
    factor: Array,
    l1_ratio: Array,
    limits: Limits,
    init: Solution | None,
    settings: StaticSettings,
) -> Solution:
    """Solve at `lambdas` (L,). `init` has a leading axis of L, or of 1 for the path's start."""
    is_lambda_valid = jnp.isfinite(lambdas) & (lambdas >= 0)
    lambdas = sanitize_values(lambdas, is_lambda_valid, 1)[0]
    tol, is_tol_valid = sanitize_values(lax.stop_gradient(limits.tol), limits.tol >= 0, 1)
    penalized = _apply_penalty(data, lambdas, factor, l1_ratio)
    inputs, standardization = penalized.inputs, penalized.standardization
    # Beyond this a strength could overflow, and every penalized coefficient has long vanished.
    lambdas = jnp.minimum(lax.stop_gradient(lambdas), float(jnp.finfo(lambdas.dtype).max) ** 0.65)
    grid = LambdaInputs(lambdas, is_lambda_valid & is_tol_valid, None)
    if init is not None:
        raw = lax.stop_gradient(data.convert_from_data_units(init.coef, init.intercept))
        raw = raw.reshape(len(raw), -1)
        if len(raw) == len(lambdas):
            grid = grid._replace(guesses=raw)
        else:
            inputs = inputs._replace(start=raw[None])
    result = solve_in_batch(
        lax.stop_gradient(data.family), inputs, grid, Limits(tol, limits.max_iter), settings
    )
    fits = result.fits

    is_free = standardization.penalty.l1[0] == 0
    is_smooth = is_free | (lambdas * inputs.l1_ratio[0, 0] == 0)[:, None]
    coef, bound_side = _differentiate_fits(penalized, result, is_smooth, settings.config)
    class_count = data.family.predictor_count
    is_shiftable = (is_free | (lambdas == 0)[:, None]) & is_unbounded(standardization.penalty)
    coef = remove_class_shifts(coef[None], is_shiftable, class_count)
    # An invalid call's NaN must not reach the derivatives of what it shares with other calls.
    is_any_valid = fits.is_valid.any()
    constants = penalized.constants._replace(
        center=jnp.where(is_any_valid, standardization.center, 0),
        inverse_scale=jnp.where(is_any_valid, standardization.inverse_scale, 1),
    )
    loss = implicit.get_loss(penalized.arguments, constants)
    raw = loss.unstandardize_coef(coef).reshape(len(lambdas), class_count, -1)
    if bound_side is not None and (bounds := penalized.arguments.bounds) is not None:
        bound_side = bound_side.reshape(raw.shape) * fits.is_valid[:, None, None]
        raw = jnp.where(bound_side < 0, bounds.lower, jnp.where(bound_side > 0, bounds.upper, raw))
    return Solution(
        *data.convert_to_data_units(raw, is_any_valid),
        converged=fits.converged & fits.is_valid,
        kkt=jnp.where(fits.is_valid, fits.kkt, jnp.nan),
        n_iter=jnp.where(fits.is_valid & (lambdas > 0), fits.step_count, 0),
    )


def differentiate_lambda_max(
    data: TracedData, factor: Array, l1_ratio: Array, settings: StaticSettings
) -> Array:
    """Return the smallest lambda that zeroes every penalized coefficient, with its derivatives."""
    penalized = _apply_penalty(data, jnp.zeros(1, factor.dtype), factor, l1_ratio)
    _, standardization, arguments, constants = penalized
    result, can_enter = fit_start_in_batch(
        lax.stop_gradient(data.family), penalized.inputs, settings
    )
    is_valid = result.fits.is_valid[0]
    coef = _differentiate_fits(
        penalized, result, standardization.penalty.l1[0] == 0, settings.config
    )[0]
    coef = jnp.where(is_valid, coef, 0)
    class_count = data.family.predictor_count
    scale = implicit.compute_penalty_scale(arguments, constants)
    inverse_l1 = compute_reciprocal(arguments.penalty_factor * scale)
    gradient = jnp.where(
        can_enter, jnp.abs(implicit.compute_loss_gradient(coef, arguments, constants)), 0
    )
    lasso_lambda = jnp.max(gradient * jnp.tile(inverse_l1, class_count)) * compute_reciprocal(
        arguments.l1_ratio
    )

    # No lambda zeroes ridge, so its result is a multiple of the trace of the loss's Hessian.
    uncentered = (
        ~data.settings.fit_intercept[0, 0] * data.X.rmatvec(arguments.weights[:, None])[0, 0]
    )
    squares = (
        implicit.get_variance(arguments, constants) + uncentered**2
    ) * constants.inverse_scale[0, 0] ** 2
    curvature = (
        arguments.weights * implicit.compute_row_terms(coef, arguments, constants).curvature
    ).sum()
    trace = curvature / class_count * (squares @ (inverse_l1 * compute_reciprocal(scale)))
    return jnp.where(
        is_valid,
        jnp.where(arguments.l1_ratio > 0, lasso_lambda, RIDGE_GRID_MARGIN * trace),
        jnp.nan,
    )
