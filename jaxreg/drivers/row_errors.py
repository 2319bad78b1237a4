"""The errors (K, L, 1, R) that metrics average over held-out rows, from eta (K, L, Q, R)."""

from collections.abc import Callable

from jaxreg.families.base import Family, Response
from jaxreg.runtime.arrays import Array, get_namespace

type RowError = Callable[[Family, Response, Array], Array]


def compute_deviance(family: Family, response: Response, eta: Array) -> Array:
    """Return twice the loss beyond that of a perfect fit."""
    loss = family.compute_loss(response.y, eta)
    if response.saturated_loss is None:
        return 2 * loss
    return 2 * get_namespace(loss).maximum(loss - response.saturated_loss, 0)


def get_predictor(family: Family, response: Response, eta: Array) -> Array:
    """Return eta, whose mean over a fold of one row is that row's."""
    return eta


def compute_signed_error(family: Family, response: Response, eta: Array) -> Array:
    """Return the mean response minus y, for each class."""
    return family.inverse_link(eta) - family.encode_response(response.y)


def compute_squared_error(family: Family, response: Response, eta: Array) -> Array:
    """Return the squared error of the mean response, summed over any classes."""
    return (compute_signed_error(family, response, eta) ** 2).sum(axis=2, keepdims=True)


def compute_absolute_error(family: Family, response: Response, eta: Array) -> Array:
    """Return the absolute error of the mean response, summed over any classes."""
    return abs(compute_signed_error(family, response, eta)).sum(axis=2, keepdims=True)


def compute_misclassification(family: Family, response: Response, eta: Array) -> Array:
    """Return 1 where the likeliest class is the wrong one."""
    likeliest = eta.argmax(axis=2, keepdims=True) if family.is_multiclass else eta > 0
    return (likeliest != response.y).astype(eta.dtype)
