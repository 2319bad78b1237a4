"""The Poisson loss with a log link, without its log(y!)."""

import math

from jaxreg.families.base import Family, Response, RowTerms, register_family
from jaxreg.runtime.arrays import Array, apply_weights, compute_dot, get_namespace


def _compute_terms(y: Array, eta: Array) -> RowTerms:
    # Far above any count the exponential continues as its tangent, so no step can overflow.
    xp = get_namespace(eta)
    capped = xp.minimum(eta, 0.4 * math.log(xp.finfo(eta.dtype).max))
    mean = xp.exp(capped)
    return RowTerms(mean * (1 + (eta - capped)) - y * eta, mean - y, mean)


def compute_poisson_loss(y: Array, eta: Array) -> Array:
    """Return each row's loss."""
    return _compute_terms(y, eta).loss


def compute_rate(eta: Array) -> Array:
    """Return the expected count."""
    return get_namespace(eta).exp(eta)


@register_family
class PoissonFamily(Family):
    """The Poisson family, for y >= 0."""

    is_builtin = True
    has_counts = True

    def validate_response(self, y: Array) -> Array:
        """Return which values of y are finite and not negative."""
        return get_namespace(y).isfinite(y) & (y >= 0)

    def has_finite_intercept(self, y: Array, is_weighted: Array) -> Array:
        """Return whether a positive count has weight."""
        return (is_weighted & (y > 0)).any()

    def compute_derivatives(self, y: Array, eta: Array) -> RowTerms:
        """Return each row's loss and its exact derivatives."""
        return _compute_terms(y, eta)

    def compute_saturated_loss(self, y: Array) -> Array:
        """Return each row's loss at eta = log(y)."""
        return y - y * get_namespace(y).log(y + (y == 0))

    def fit_intercept(self, response: Response, weights: Array) -> Array:
        """Return the intercepts (K, 1) of the model without columns."""
        xp = get_namespace(weights)
        intercept = xp.log(compute_dot(weights, response.y))
        if response.offset is None:
            return intercept
        shift = xp.where(weights > 0, response.offset, -xp.inf).max(axis=1, keepdims=True)
        exposure = apply_weights(weights, xp.exp(response.offset - shift))
        return intercept - shift - xp.log(exposure.sum(axis=1, keepdims=True))


POISSON = PoissonFamily(compute_poisson_loss, compute_rate, name="poisson")
