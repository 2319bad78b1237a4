"""`Family`: a loss, and its derivatives by automatic differentiation."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.families.curvature import Curvature, DiagonalCurvature
from jaxreg.families.scalar_minimization import minimize_scalars
from jaxreg.runtime.arrays import (
    Array,
    apply_weights,
    compute_reciprocal,
    get_namespace,
    is_eager,
)
from jaxreg.runtime.compilation import kernel

MAX_CLASS_COUNT = 1000
# Where a loss is linear, as Huber's is, Newton steps assume this share of the curvature of the
# parabola that has the row's slope and ends at its saturated loss.
SECANT_CURVATURE_SHARE = 0.01
# A saturated loss has a slope and no curvature. This share of the slope keeps Newton steps finite.
MIN_CURVATURE_SHARE = 1e-10
ELEMENTWISE_TILE_SIZE = 4096

register_family = partial(
    jax.tree_util.register_dataclass,
    data_fields=["parameters"],
    meta_fields=["loss", "mean", "name", "n_classes", "program_digest"],
)


class Response(NamedTuple):
    """The row arrays (K or 1, n) that a loss reads."""

    y: Array  # for a multinomial, the index of the class
    offset: Array | None
    saturated_loss: Array | None  # each row's minimum; None where that is 0

    def expand_axes(self) -> Response:
        """Insert the lambda and class axes, to match predictors (K, C, Q, n)."""
        return Response(*(None if values is None else values[:, None, None] for values in self))


class RowTerms(NamedTuple):
    """Each row's loss (K, C, 1, n), and its first two derivatives (K, C, Q, n) in the predictor."""

    loss: Array
    gradient: Array
    curvature: Array


@kernel("method")
def _call_on_tile(family: Family, arrays: tuple, method: str) -> Any:
    return getattr(family, method)(*arrays)


@register_family
@dataclass(frozen=True)
class Family:
    """A loss of your own, for `fit`, `path`, `cv`, `solve` and every derivative.

    Parameters
    ----------
    loss : callable
        ``loss(y, eta)``, written with `jax.numpy`: elementwise, convex in the linear predictor
        ``eta``, bounded below, and with a continuous first derivative. Constants in y may be left
        out. Programs are compiled for each function, so define it once rather than in a loop.
    mean : callable, optional
        ``mean(eta)`` gives what `predict` returns; by default ``eta`` itself.
    name : str, default "custom"
        Shown in summaries.
    parameters : tuple of arrays, optional
        Further arguments, as in ``loss(y, eta, *parameters)``. Their values can change without a
        compilation, and under `solve` they can be mapped over and differentiated.

    Examples
    --------
    >>> import jax.numpy as jnp
    >>> import jaxreg
    >>> gamma = jaxreg.Family(lambda y, eta: y * jnp.exp(-eta) + eta, mean=jnp.exp)
    >>> jaxreg.fit([[0], [1], [2]], [1, 2, 4], lam=0, family=gamma).predict([[3]]).round(6)
    array([8.])
    """

    loss: Callable[..., Array]
    mean: Callable[[Array], Array] | None = None
    name: str = field(default="custom", kw_only=True)
    parameters: tuple = field(default=(), kw_only=True)
    n_classes: int = field(default=0, kw_only=True, repr=False)  # of a multinomial
    program_digest: bytes = field(default=b"", kw_only=True, repr=False)

    # A built-in family is a subclass whose functions also take NumPy arrays, and whose second
    # derivative is positive.
    is_builtin: ClassVar[bool] = False
    is_quadratic: ClassVar[bool] = False  # half the squared error
    is_multiclass: ClassVar[bool] = False  # a row has a predictor for each class
    has_classes: ClassVar[bool] = False  # y holds labels
    has_counts: ClassVar[bool] = False  # y holds counts, and eta is the logarithm of their mean
    has_zero_minimum: ClassVar[bool] = False  # the loss needs no subtraction, so float32 serves

    @property
    def class_axis(self) -> tuple[int, ...]:
        """The shape of one fit's intercept: (Q,) for a multinomial, and else ()."""
        return (self.n_classes,) if self.is_multiclass else ()

    @property
    def predictor_count(self) -> int:
        """Q, the number of linear predictors for each row."""
        return self.n_classes or 1

    def _call_on_host(self, method: str, *arrays: np.ndarray) -> Any:
        """Run an elementwise JAX method on NumPy arrays, in tiles of one compiled size."""
        arrays = np.broadcast_arrays(*arrays)
        shape, size = arrays[0].shape, arrays[0].size
        tile_count = -(-max(size, 1) // ELEMENTWISE_TILE_SIZE)
        tiled = [np.resize(values, (tile_count, ELEMENTWISE_TILE_SIZE)) for values in arrays]
        family = jax.tree.map(np.asarray, self)
        tiles = [
            _call_on_tile.run_on_host(family, tile, method) for tile in zip(*tiled, strict=True)
        ]
        return jax.tree.map(lambda *parts: np.concatenate(parts)[:size].reshape(shape), *tiles)

    def inverse_link(self, eta: Array) -> Array:
        """Return the mean response for predictors `eta` (..., Q, n)."""
        if self.mean is None:
            return eta
        if is_eager(eta) and not self.is_builtin:
            return self._call_on_host("inverse_link", eta)
        return self.mean(eta)

    def encode_response(self, y: Array) -> Array:
        """Return y (..., 1, n) on the scale of `inverse_link`."""
        return y

    def validate_response(self, y: Array) -> Array:
        """Return which values of y are in the domain of the loss."""
        return get_namespace(y).isfinite(y)

    def has_finite_intercept(self, y: Array, is_weighted: Array) -> Array:
        """Return whether the rows `is_weighted` (n,) of y (n,) give the intercept a minimizer."""
        return True

    def compute_loss(self, y: Array, eta: Array) -> Array:
        """Return each row's loss (..., 1, n)."""
        if is_eager(eta) and not self.is_builtin:
            return self.compute_derivatives(y, eta).loss
        return self.loss(y, eta, *self.parameters).astype(eta.dtype)

    def compute_derivatives(self, y: Array, eta: Array) -> RowTerms:
        """Return each row's loss and its exact derivatives."""
        if is_eager(eta):
            return self._call_on_host("compute_derivatives", y, eta)
        y, eta = jnp.broadcast_arrays(y, eta)
        # A smooth loss written with `maximum` and `abs` gets a wrong slope at exactly 0.
        shifted = eta + jnp.where(eta == 0, 1e-30, 0).astype(eta.dtype)
        compute_gradient = jax.grad(lambda predictor: self.compute_loss(y, predictor).sum())
        gradient, curvature = jax.jvp(compute_gradient, (shifted,), (jnp.ones_like(eta),))
        return RowTerms(self.compute_loss(y, eta), gradient, curvature)

    def compute_newton_terms(self, response: Response, eta: Array) -> RowTerms:
        """Return the loss above its minimum, its gradient, and the curvature that steps assume."""
        terms = self.compute_derivatives(response.y, eta)
        if response.saturated_loss is None:
            return terms
        xp = get_namespace(eta)
        loss = xp.maximum(terms.loss - response.saturated_loss, 0)
        if self.is_builtin:
            return terms._replace(loss=loss)
        roundoff = 100 * xp.finfo(eta.dtype).eps * abs(response.saturated_loss)
        secant = terms.gradient**2 * compute_reciprocal(xp.where(loss > 0, 2 * loss + roundoff, 0))
        curvature = xp.fmax(terms.curvature, SECANT_CURVATURE_SHARE * secant)
        return RowTerms(loss, terms.gradient, curvature)

    def compute_curvature(self, terms: RowTerms, eta: Array, weights: Array) -> Curvature:
        """Return the Hessian in `eta` of the loss weighted by `weights` (K, 1, 1, n)."""
        floor = MIN_CURVATURE_SHARE * abs(terms.gradient)
        curvature = get_namespace(eta).maximum(terms.curvature, floor)
        return DiagonalCurvature(apply_weights(weights, curvature))

    def compute_saturated_loss(self, y: Array) -> Array | None:
        """Return each row's minimum loss: None if it is 0, and NaN where there is none."""
        if self.has_zero_minimum:
            return None
        xp = get_namespace(y)
        eps = xp.finfo(y.dtype).eps
        zeros = xp.zeros_like(y)
        initial = self.compute_derivatives(y, zeros)
        tolerance = eps * xp.minimum(abs(initial.gradient), 1)

        def compute_slopes(eta: Array) -> tuple[Array, Array, Array]:
            terms = self.compute_derivatives(y, eta)
            return terms.gradient, terms.curvature, tolerance

        best = minimize_scalars(compute_slopes, zeros)
        minimum = self.compute_loss(y, best)
        # An unbounded search doubles eta at each step, and the loss still falls beyond its end.
        further_decrease = minimum - self.compute_loss(y, 2 * best)
        decrease = initial.loss - minimum
        is_unbounded = further_decrease > 0.01 * decrease + 100 * eps * abs(minimum)
        return xp.where(xp.isfinite(decrease) & ~is_unbounded, minimum, xp.nan)

    def fit_intercept(self, response: Response, weights: Array) -> Array:
        """Return the intercepts (K, Q) of the model without columns, for `weights` (K, n)."""
        xp = get_namespace(weights)
        eps = xp.finfo(weights.dtype).eps
        offset = xp.zeros_like(response.y) if response.offset is None else response.offset

        def compute_slopes(intercept: Array) -> tuple[Array, ...]:
            terms = self.compute_derivatives(response.y, offset + intercept)
            gradient = apply_weights(weights, terms.gradient)
            parts = (gradient, apply_weights(weights, terms.curvature), eps * abs(gradient))
            return tuple(part.sum(axis=1, keepdims=True) for part in parts)

        count = max(len(weights), len(response.y), len(offset))
        return minimize_scalars(compute_slopes, xp.zeros((count, 1), weights.dtype))
