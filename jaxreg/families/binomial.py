"""The logistic loss."""

from jaxreg.families.base import Family, Response, RowTerms, register_family
from jaxreg.runtime.arrays import Array, compute_dot, get_namespace


def _compute_terms(y: Array, eta: Array) -> RowTerms:
    # `abs` and `maximum` have no derivative at 0. With a sign, autodiff is right there too.
    xp = get_namespace(eta)
    is_positive = (eta > 0).astype(eta.dtype)
    sign = 2 * is_positive - 1
    odds = xp.exp(-sign * eta)
    # The smaller probability keeps the relative precision of a tiny residual in either class.
    smaller = odds / (1 + odds)
    error = is_positive - y
    return RowTerms(error * eta + xp.log1p(odds), error - sign * smaller, smaller * (1 - smaller))


def compute_logistic_loss(y: Array, eta: Array) -> Array:
    """Return each row's negative log-likelihood."""
    return _compute_terms(y, eta).loss


def compute_sigmoid(eta: Array) -> Array:
    """Return the probability of the positive class."""
    xp = get_namespace(eta)
    return xp.exp(xp.minimum(eta, 0)) / (1 + xp.exp(-abs(eta)))


@register_family
class BinomialFamily(Family):
    """The binomial family, for y in [0, 1]."""

    is_builtin = True
    has_classes = True
    has_zero_minimum = True

    def validate_response(self, y: Array) -> Array:
        """Return which values of y are in [0, 1]."""
        return (y >= 0) & (y <= 1)

    def has_finite_intercept(self, y: Array, is_weighted: Array) -> Array:
        """Return whether both classes have weight."""
        return (is_weighted & (y > 0)).any() & (is_weighted & (y < 1)).any()

    def compute_derivatives(self, y: Array, eta: Array) -> RowTerms:
        """Return each row's loss and its exact derivatives."""
        return _compute_terms(y, eta)

    def fit_intercept(self, response: Response, weights: Array) -> Array:
        """Return the intercepts (K, 1) of the model without columns."""
        if response.offset is not None:
            return super().fit_intercept(response, weights)
        odds = compute_dot(weights, response.y) / compute_dot(weights, 1 - response.y)
        return get_namespace(weights).log(odds)


BINOMIAL = BinomialFamily(compute_logistic_loss, compute_sigmoid, name="binomial")
