"""`solve`, `solve_path`, `lambda_max` and `objective`."""

from functools import partial
from typing import Any, TypedDict, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxreg.autodiff.batched_solver import Limits
from jaxreg.autodiff.implicit import compute_safe_root, compute_variance
from jaxreg.autodiff.inputs import (
    Data,
    check_shape,
    convert_to_array,
    read_data,
    sanitize_penalty,
    sanitize_rows,
)
from jaxreg.autodiff.path_loop import StaticSettings
from jaxreg.autodiff.preparation import measure_columns, prepare_data
from jaxreg.autodiff.solution import (
    Solution,
    differentiate_lambda_max,
    read_static_settings,
    solve_prepared,
)
from jaxreg.errors import listing
from jaxreg.families.base import Family
from jaxreg.matrices.dense import DenseMatrix
from jaxreg.runtime.compilation import solver_tracing_context
from jaxreg.solvers.config import FIT_TOL, MAX_ITER, MAX_STEP_COUNT, PATH_TOL, get_solver_config
from jaxreg.solvers.moments import should_precompute_gram

# A `vmap` around a call cannot be seen from inside it, so a call counts as this many fits at least.
MIN_ASSUMED_FIT_COUNT = 64


class Options(TypedDict, total=False):
    """The keywords that the traceable functions share. `solve` documents them."""

    family: str | Family
    l1_ratio: ArrayLike
    weights: ArrayLike | None
    offset: ArrayLike | None
    penalty_factor: ArrayLike | None
    lower: ArrayLike | None
    upper: ArrayLike | None
    n_classes: int | None
    standardize: bool
    fit_intercept: bool


def _read_arguments(
    X: Any,
    y: Any,
    /,
    family: Any = "gaussian",
    l1_ratio: Any = 1.0,
    penalty_factor: Any = None,
    **options: Any,
) -> tuple[Data, Array, Array]:
    """Return the data, the penalty factors and the l1 ratio."""
    if unknown := [name for name in options if name not in Options.__annotations__]:
        raise TypeError(f"Unknown keyword {listing(unknown)}; help(jaxreg.solve) lists them.")
    data = read_data(X, y, family, **options)
    dtype, shape = data.X.dtype, data.X.shape[1:]
    factor = check_shape(
        np.ones(shape) if penalty_factor is None else penalty_factor, "penalty_factor", shape, dtype
    )
    return data, factor, check_shape(l1_ratio, "l1_ratio", (), dtype)


def _hide_constants(arguments: Any) -> Any:
    """Keep XLA from folding the passes over a constant X, which would take minutes."""
    return jax.tree.map(lax.optimization_barrier, arguments)


@partial(jax.jit, static_argnames="settings")
@solver_tracing_context()
def _solve(
    data: Data,
    lambdas: Array,
    factor: Array,
    l1_ratio: Array,
    limits: Limits,
    init: Solution | None,
    settings: StaticSettings,
) -> Solution:
    data, lambdas, factor = _hide_constants((data, lambdas, factor))
    fit_count = max(lambdas.size, MIN_ASSUMED_FIT_COUNT)
    with_gram = data.family.is_quadratic and should_precompute_gram(
        data.X.shape, fit_count, settings.config
    )
    if init is not None and init.intercept.shape == data.family.class_axis:
        init = jax.tree.map(lambda values: values[None], init)
    path = solve_prepared(
        prepare_data(data, with_gram),
        jnp.atleast_1d(lambdas),
        factor,
        l1_ratio,
        limits,
        init,
        settings,
    )
    return path if lambdas.ndim else jax.tree.map(lambda values: values[0], path)


def _read_init(init: Any, data: Data, lambdas: Array) -> Solution:
    if not hasattr(init, "coef") or not hasattr(init, "intercept"):
        raise ValueError(f"init must be an earlier Solution, not {type(init).__name__}.")
    class_axis = data.family.class_axis
    shape = (
        (*lambdas.shape, *class_axis) if np.ndim(init.intercept) > len(class_axis) else class_axis
    )
    coef = check_shape(init.coef, "init.coef", (*shape, data.X.shape[1]), data.X.dtype)
    intercept = check_shape(init.intercept, "init.intercept", shape, data.X.dtype)
    return Solution._make((coef, intercept, None, None, None))


def _read_and_solve(
    X: Any, y: Any, lambdas: Any, tol: Any, max_iter: Any, init: Any, options: Options
) -> Solution:
    data, factor, l1_ratio = _read_arguments(X, y, **options)
    dtype = data.X.dtype
    lambdas = check_shape(lambdas, "lambdas", lambdas.shape, dtype)
    if not isinstance(max_iter, jax.core.Tracer):
        max_iter = np.minimum(convert_to_array(max_iter, "max_iter"), MAX_STEP_COUNT)
    limits = Limits(
        check_shape(tol, "tol", (), dtype), check_shape(max_iter, "max_iter", (), np.int32)
    )
    init = None if init is None else _read_init(init, data, lambdas)
    settings = read_static_settings(data, lambdas, factor, l1_ratio, get_solver_config())
    return _solve(data, lambdas, factor, l1_ratio, limits, init, settings)


def solve(
    X: ArrayLike,
    y: ArrayLike,
    lam: ArrayLike,
    *,
    tol: ArrayLike = FIT_TOL,
    max_iter: ArrayLike = MAX_ITER,
    init: Solution | None = None,
    **options: Unpack[Options],
) -> Solution:
    """Fit at one lambda, as a JAX function that `jit`, `vmap`, `grad` and `jacfwd` can transform.

    The objective and the answer are those of `fit`. The work is in the type of X and y, so float64
    needs JAX's ``jax_enable_x64``. A wrong shape raises `ValueError`. Invalid values, and classes
    that unpenalized columns separate, give NaN and ``converged=False`` for that element of a
    `vmap` alone.

    Parameters
    ----------
    X : array of shape (n, p)
    y : array of shape (n,)
        For the binomial family 0 or 1, or proportions between them. For a multinomial 0, 1, ...
    lam : scalar
        The strength of the penalty. 0 is solved directly.
    tol : scalar, default 1e-10
        The fit ends when `kkt` is below this, or at the rounding floor.
    max_iter : int, default 100000
        The most solver steps for any one lambda.
    init : Solution, optional
        An earlier solution to start from. It changes the time, and not the answer or a derivative.
    **options
        The keywords under Other Parameters.

    Returns
    -------
    Solution

    Other Parameters
    ----------------
    family : {"gaussian", "binomial", "multinomial", "poisson"} or Family, default "gaussian"
    n_classes : int, optional
        A multinomial needs it if y is traced, as under `jit`.
    l1_ratio : scalar, default 1
        1 is the lasso and 0 is ridge. Ridge is quickest when the 0 is a constant.
    weights, offset : array of shape (n,), optional
    penalty_factor : array of shape (p,), optional
        Used as given. 0 leaves a column unpenalized, and ``inf`` excludes it.
    lower, upper : scalar or array of shape (p,), optional
        Bounds on the coefficients. They must admit 0.
    standardize, fit_intercept : bool, default True

    Notes
    -----
    Derivatives of any order come from the optimality conditions on the active columns: those whose
    coefficient is not 0, or that have no l1 penalty. They exist in X, y, `lam`, `l1_ratio`,
    `weights`, `offset`, `penalty_factor`, the bounds and a family's parameters, and pass through
    the standardizing. A coefficient that a bound holds moves with that bound alone.

    At a kink, where a column is just entering or leaving, the result is the one-sided derivative
    for the active set that was returned: a coefficient that is exactly 0 stays 0. So from
    `lambda_max` upward, derivatives in `lam` are 0. At the end of an argument's range, such as a
    weight of 0, the derivative is the one from inside the range.

    With duplicate active columns and no ridge part, the coefficients are not unique. The derivative
    then uses the pseudo-inverse: that of the predictions is exact, and identical columns share
    theirs equally. A change that tells the duplicates apart has no derivative, and gets the
    least-squares one.

    Examples
    --------
    >>> import jax, jaxreg
    >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0]], [1, 3, 5, 7]
    >>> slope = jax.grad(lambda lam: jaxreg.solve(X, y, lam).coef[0])
    >>> round(float(slope(0.1)), 3)
    -0.894
    """
    lam = convert_to_array(lam, "lam")
    if lam.ndim:
        raise ValueError(
            f"lam must be a single number, but its shape is {lam.shape}. Use solve_path for a grid."
        )
    return _read_and_solve(X, y, lam, tol, max_iter, init, options)


def solve_path(
    X: ArrayLike,
    y: ArrayLike,
    lambdas: ArrayLike,
    *,
    tol: ArrayLike = PATH_TOL,
    max_iter: ArrayLike = MAX_ITER,
    init: Solution | None = None,
    **options: Unpack[Options],
) -> Solution:
    """Fit along a grid, with shared work and warm starts. It transforms as `solve` does.

    A `vmap` of it over `weights` is a fast cross-validation: the folds share their passes over X.

    Parameters
    ----------
    X, y, max_iter
        As for `solve`.
    lambdas : array of shape (L,)
        In any order, which the result keeps.
    tol : scalar, default 1e-6
    init : Solution, optional
        An earlier path on as many lambdas, or one solution to start the path from.
    **options
        `family`, `l1_ratio`, `weights` and the other keywords of `solve`.

    Returns
    -------
    Solution
        With a leading L axis.

    Examples
    --------
    >>> import jaxreg
    >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0]], [1, 3, 5, 7]
    >>> (jaxreg.solve_path(X, y, [3.0, 0.1]).coef != 0).tolist()
    [[False, False], [True, False]]
    """
    lambdas = convert_to_array(lambdas, "lambdas")
    if lambdas.ndim != 1 or len(lambdas) == 0:
        raise ValueError(
            f"lambdas must be a list of values, but its shape is {lambdas.shape}. For a grid, use "
            "lambda_max(X, y) * jnp.geomspace(1, 1e-3, 100)."
        )
    return _read_and_solve(X, y, lambdas, tol, max_iter, init, options)


@partial(jax.jit, static_argnames="settings")
@solver_tracing_context()
def _compute_lambda_max(
    data: Data, factor: Array, l1_ratio: Array, settings: StaticSettings
) -> Array:
    data, factor = _hide_constants((data, factor))
    return differentiate_lambda_max(prepare_data(data, with_gram=False), factor, l1_ratio, settings)


def lambda_max(X: ArrayLike, y: ArrayLike, **options: Unpack[Options]) -> Array:
    """Return the smallest lambda that zeroes every penalized coefficient. It is differentiable.

    No lambda does that for ridge. At ``l1_ratio=0`` the result is one at which the fit is nearly
    null: 1,000 times the trace of the loss's Hessian, in the units of the penalty.

    Parameters
    ----------
    X, y
        As for `solve`.
    **options
        `family`, `l1_ratio`, `weights` and the other keywords of `solve`.

    Returns
    -------
    Array, shape ()
        NaN if any value is invalid.

    Examples
    --------
    >>> import jaxreg
    >>> round(float(jaxreg.lambda_max([[0, 1], [1, 0], [2, 1], [3, 0]], [1, 3, 5, 7])), 3)
    2.236
    """
    data, factor, l1_ratio = _read_arguments(X, y, **options)
    settings = read_static_settings(data, 1.0, factor, None, get_solver_config())
    return _compute_lambda_max(data, factor, l1_ratio, settings)


@jax.jit
@solver_tracing_context()
def _compute_objective(
    coef: Array, intercept: Array, data: Data, lam: Array, factor: Array, l1_ratio: Array
) -> Array:
    data, are_rows_valid = sanitize_rows(_hide_constants(data))
    factor, l1_ratio, is_penalty_valid = sanitize_penalty(factor, l1_ratio)
    median, extent = measure_columns(data.X, data.weights > 0)[0]
    shares = data.weights / data.weights.sum()
    shifted = data.X - median if data.X_remainder is None else data.X - median + data.X_remainder
    coef = jnp.atleast_2d(coef)  # a row for each class
    eta = coef @ shifted.T + (intercept + coef @ median)[:, None]
    losses = data.family.compute_loss(
        data.y[None], eta if data.offset is None else eta + data.offset
    )[0]
    loss = shares @ jnp.where(jnp.isfinite(losses) | (data.weights > 0), losses, 0)
    scale = jnp.where(extent > 0, extent, 1)
    variance = compute_variance((DenseMatrix((shifted / scale)[None], len(shifted)), shares[None]))
    scaled = coef * jnp.where(data.standardize, scale * compute_safe_root(variance), 1)
    terms = l1_ratio * jnp.sign(scaled) * scaled + (1 - l1_ratio) / 2 * scaled**2
    is_excluded = jnp.isinf(factor)
    value = loss + lam * (jnp.where(is_excluded, 0, factor) @ terms.sum(axis=0))
    is_infeasible = is_excluded & (coef != 0)
    if data.bounds is not None:
        is_infeasible |= (coef < data.bounds.lower) | (coef > data.bounds.upper)
    is_valid = are_rows_valid & is_penalty_valid & (lam >= 0) & jnp.isfinite(extent).all()
    return jnp.where(is_valid, jnp.where(is_infeasible.any(), jnp.inf, value), jnp.nan)


def objective(
    coef: ArrayLike,
    intercept: ArrayLike,
    X: ArrayLike,
    y: ArrayLike,
    lam: ArrayLike,
    **options: Unpack[Options],
) -> Array:
    """Evaluate the objective that `solve` minimizes. It is differentiable in every array.

    Parameters
    ----------
    coef : array of shape (p,), or (classes, p)
        In the data's own units.
    intercept : scalar, or array of shape (classes,)
    X, y, lam
        As for `solve`.
    **options
        `family`, `l1_ratio`, `weights` and the other keywords of `solve`.

    Returns
    -------
    Array, shape ()
        The weighted mean loss plus the penalty; ``inf`` if a coefficient is excluded or out of
        bounds, and NaN if any value is invalid. The Poisson loss is without its log(y!).

    Examples
    --------
    >>> import jaxreg
    >>> float(jaxreg.objective([2.0], 1.0, [[0], [1]], [1, 3], lam=0.5))
    0.5
    """
    data, factor, l1_ratio = _read_arguments(X, y, **options)
    dtype, class_axis = data.X.dtype, data.family.class_axis
    coef = check_shape(coef, "coef", (*class_axis, len(factor)), dtype)
    intercept = check_shape(intercept, "intercept", class_axis, dtype)
    return _compute_objective(
        coef, intercept, data, check_shape(lam, "lam", (), dtype), factor, l1_ratio
    )
