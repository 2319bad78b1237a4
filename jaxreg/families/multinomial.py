"""The softmax loss, with one linear predictor for each of Q classes on axis -2."""

from typing import Any, NamedTuple

from jax import lax

from jaxreg.families.base import Family, Response, RowTerms, register_family
from jaxreg.families.curvature import ColumnLayout, Curvature
from jaxreg.matrices.base import DesignMatrix
from jaxreg.runtime.arrays import Array, get_namespace, is_eager, take_columns
from jaxreg.runtime.linalg import compute_gram


def _sum_classes(values: Array) -> Array:
    return values.sum(axis=-2, keepdims=True)


def _encode_one_hot(y: Array, class_count: int) -> Array:
    return (get_namespace(y).arange(class_count, dtype=y.dtype)[:, None] == y).astype(y.dtype)


def _subtract_maximum(eta: Array) -> Array:
    maximum = eta.max(axis=-2, keepdims=True)
    return eta - (maximum if is_eager(eta) else lax.stop_gradient(maximum))


def _compute_complement(probability: Array) -> Array:
    """Return 1 - probability, without cancellation where one class is nearly certain."""
    xp = get_namespace(probability)
    is_likely = probability > 0.6
    return xp.where(is_likely, _sum_classes(probability * ~is_likely), 1 - probability)


def compute_softmax(eta: Array) -> Array:
    """Return the probabilities (..., Q, n)."""
    powers = get_namespace(eta).exp(_subtract_maximum(eta))
    return powers * (1 / _sum_classes(powers))


def compute_softmax_loss(y: Array, eta: Array) -> Array:
    """Return each row's negative log-likelihood (..., 1, n)."""
    xp = get_namespace(eta)
    shifted = _subtract_maximum(eta)
    observed = _sum_classes(shifted * _encode_one_hot(y, eta.shape[-2]))
    return xp.log(_sum_classes(xp.exp(shifted))) - observed


class SoftmaxCurvature(NamedTuple):
    """Each row's weight times diag(probability) - probability probability'."""

    weights: Array  # (K, 1, 1, R)
    probability: Array  # (K, C, Q, R)

    @property
    def diagonal(self) -> Array:
        """The diagonal (K, C, Q, R)."""
        return self.weights * self.probability * _compute_complement(self.probability)

    def _center_change(self, change: Array) -> Array:
        return change - _sum_classes(self.probability * change)

    def multiply_vector(self, change: Array) -> Array:
        """Return the Hessian-vector product."""
        return self.weights * self.probability * self._center_change(change)

    def compute_quadratic_form(self, change: Array) -> Array:
        """Return each row's term (K, C, 1, R) of change' H change."""
        return self.weights * _sum_classes(self.probability * self._center_change(change) ** 2)

    def _gather_columns(
        self, block: DesignMatrix, layout: ColumnLayout, dtype: Any
    ) -> tuple[Array, Array, Array]:
        """Return each coefficient's weighted column, probability and complement, as (K, R, m)."""
        roots = get_namespace(self.weights).sqrt(self.weights[:, 0].mT).astype(dtype)
        probability, complement = (
            take_columns(values[:, 0].mT.astype(dtype), layout.classes)
            for values in (self.probability, _compute_complement(self.probability))
        )
        return roots * layout.standardize_block(block, dtype), probability, complement

    def compute_hessian(self, block: DesignMatrix, layout: ColumnLayout, dtype: Any) -> Array:
        """Return the Hessian (K, m, m) in the standardized coefficients, for C = 1."""
        assert layout.classes is not None
        xp = get_namespace(self.weights)
        columns, probability, complement = self._gather_columns(block, layout, dtype)
        # Within a class the two terms would cancel, so they are subtracted row by row.
        within_class = compute_gram(columns * xp.sqrt(probability * complement))
        is_same_class = layout.classes[:, :, None] == layout.classes[:, None, :]
        return xp.where(is_same_class, within_class, -compute_gram(columns * probability))

    def compute_root(self, block: DesignMatrix, layout: ColumnLayout) -> Array:
        """Return rows (K, Q R, m) whose Gram matrix is that Hessian."""
        assert layout.classes is not None
        xp = get_namespace(self.weights)
        columns, probability, complement = self._gather_columns(block, layout, self.weights.dtype)
        is_own_class = xp.arange(self.probability.shape[2])[:, None] == layout.classes[:, None]
        deviation = xp.where(is_own_class[:, :, None], complement[:, None], -probability[:, None])
        rows = xp.sqrt(self.probability[:, 0, :, :, None]) * deviation * columns[:, None]
        return rows.reshape(len(rows), -1, rows.shape[-1])


@register_family
class MultinomialFamily(Family):
    """The multinomial family, for y in 0, 1, ..., `n_classes` - 1."""

    is_builtin = True
    is_multiclass = True
    has_classes = True
    has_zero_minimum = True

    def encode_response(self, y: Array) -> Array:
        """Return the class indicators (..., Q, n) of y (..., 1, n)."""
        return _encode_one_hot(y, self.n_classes)

    def validate_response(self, y: Array) -> Array:
        """Return which values of y are the index of a class."""
        return (y >= 0) & (y < self.n_classes) & (y == get_namespace(y).round(y))

    def compute_derivatives(self, y: Array, eta: Array) -> RowTerms:
        """Return each row's loss, its gradient and the diagonal of its Hessian."""
        probability = compute_softmax(eta)
        complement = _compute_complement(probability)
        indicators = self.encode_response(y)
        gradient = (1 - indicators) * probability - indicators * complement
        return RowTerms(compute_softmax_loss(y, eta), gradient, probability * complement)

    def compute_curvature(self, terms: RowTerms, eta: Array, weights: Array) -> Curvature:
        """Return the Hessian in `eta` of the loss weighted by `weights` (K, 1, 1, n)."""
        return SoftmaxCurvature(weights, compute_softmax(eta))

    def fit_intercept(self, response: Response, weights: Array) -> Array:
        """Return the centered logarithms (K, Q) of the class frequencies."""
        frequency = (self.encode_response(response.y[:, None]) * weights[:, None]).sum(axis=2)
        logarithm = get_namespace(weights).log(frequency)
        return logarithm - logarithm.mean(axis=1, keepdims=True)


MULTINOMIAL = MultinomialFamily(compute_softmax_loss, compute_softmax, name="multinomial")
