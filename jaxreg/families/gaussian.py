"""Half the squared error."""

from jaxreg.families.base import Family, Response, RowTerms, register_family
from jaxreg.families.curvature import Curvature, DiagonalCurvature
from jaxreg.runtime.arrays import Array, apply_weights, get_namespace


def compute_squared_loss(y: Array, eta: Array) -> Array:
    """Return each row's loss."""
    return (y - eta) ** 2 / 2


@register_family
class GaussianFamily(Family):
    """The gaussian family. Any offset is subtracted from y beforehand."""

    is_builtin = True
    is_quadratic = True
    has_zero_minimum = True

    def compute_derivatives(self, y: Array, eta: Array) -> RowTerms:
        """Return each row's loss and its exact derivatives."""
        xp = get_namespace(eta)
        residual = eta - y
        ones = xp.broadcast_to(xp.ones((), eta.dtype), residual.shape)
        return RowTerms(0.5 * residual**2, residual, ones)

    def compute_curvature(self, terms: RowTerms, eta: Array, weights: Array) -> Curvature:
        """Return the row `weights`, which are the Hessian at every point."""
        return DiagonalCurvature(weights)

    def fit_intercept(self, response: Response, weights: Array) -> Array:
        """Return the weighted means (K, 1) of y."""
        mean = apply_weights(weights, response.y).sum(axis=1, keepdims=True)
        # A second pass removes the rounding error of the first, so a constant y is fitted exactly.
        return mean + apply_weights(weights, response.y - mean).sum(axis=1, keepdims=True)


GAUSSIAN = GaussianFamily(compute_squared_loss, name="gaussian")
