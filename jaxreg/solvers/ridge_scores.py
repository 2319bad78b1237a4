"""Held-out errors of gaussian ridge, from a fold's spectrum and without its coefficients."""

from jaxreg.runtime.arrays import Array, compute_dot, compute_reciprocal, get_namespace
from jaxreg.solvers.problem import Problem
from jaxreg.solvers.ridge import Spectrum, compute_orthonormal_rows

# Eigenvalues this close, relative to their size, count as equal in the partial fractions. That and
# the cancellation in wider gaps each cost about the square of this, as a share of the terms.
MIN_RELATIVE_GAP = 1e-5


def _rotate_rows(problem: Problem, spectrum: Spectrum, rows: Array) -> tuple[Array, Array]:
    """Return `rows` in orthonormal directions (r, R), and the null model's residuals (K, R)."""
    loss = problem.loss
    basis = compute_orthonormal_rows(loss._replace(X=loss.X.take_rows(rows)), spectrum)
    return basis, loss.response.y[:, rows] - problem.null_coef[:, 0, :1]


def compute_leave_one_out(
    problem: Problem,
    spectrum: Spectrum,
    loadings: Array,
    lambdas: Array,
    rows: Array,
    remaining_share: Array,
    spans_rows: Array,
) -> tuple[Array, Array]:
    """Return the residuals (K, L, R) of K targets on `rows` (R,), each under the fit without it.

    `remaining_share` is the share of the weight that is left without a row, which scales `lambdas`
    (L,): (R,), or () if the weights are equal. `spans_rows` says that X can fit any y exactly, so
    that what it cannot fit is exactly 0, not a difference that cancels.

    Also returns each row's margin (R,): the smallest quantity whose rounding its residuals inherit.
    """
    xp = get_namespace(loadings)
    basis, centered = _rotate_rows(problem, spectrum, rows)
    weights = problem.loss.weights[0, rows]
    scores = loadings[:, 0] * compute_reciprocal(xp.sqrt(spectrum.values))
    leverages = weights * basis**2
    unfitted = xp.where(spans_rows, 0, centered - scores @ basis)
    intercept_leverage = problem.columns.is_usable[0, 0, 0] * weights
    slack = xp.where(spans_rows, 0, 1 - intercept_leverage - leverages.sum(axis=0))

    # The share (L, r, R or 1) of the least-squares fit that the penalty removes.
    penalty = lambdas[:, None, None] * (spectrum.is_penalized * (spectrum.values > 0))[:, None]
    penalty = penalty * remaining_share
    shrinkage = penalty * compute_reciprocal(spectrum.values[:, None] + penalty)
    if remaining_share.ndim:
        residuals = (scores @ (shrinkage * basis)).swapaxes(0, 1)
        slack = slack + (shrinkage * leverages).sum(axis=1)
    else:
        removed = (scores[:, None] * shrinkage[..., 0]).reshape(-1, len(basis))
        residuals = (removed @ basis).reshape(len(scores), len(lambdas), -1)
        slack = slack + shrinkage[..., 0] @ leverages
    margin = xp.where(spans_rows, xp.sqrt(slack * compute_reciprocal(shrinkage.max(axis=1))), slack)
    residuals += unfitted[:, None]
    residuals *= compute_reciprocal(slack)
    # A row that all but fixes the mean by itself is lost when the mean is subtracted.
    return residuals, xp.minimum(margin.min(axis=0), 1 - weights)


def compute_held_out_squares(
    problem: Problem,
    spectrum: Spectrum,
    loadings: Array,
    lambdas: Array,
    rows: Array,
    shares: Array,
) -> tuple[Array, Array]:
    """Return the mean squared errors (K, L) of K targets on `rows`, and their rounding errors.

    `lambdas` is (K or 1, L), and the rows' `shares` (R,) sum to 1.

    From the fit at the smallest lambda, a larger one removes the share g_i = t / (s_i + t) of
    direction i, where s is the eigenvalue plus that smallest lambda and t the rest of this one.
    Since g_i g_j = (s_j g_j - s_i g_i) / (s_j - s_i), the squared error's double sum over
    directions needs one matrix product for all lambdas, rather than one for each.
    """
    xp = get_namespace(loadings)
    basis, centered = _rotate_rows(problem, spectrum, rows)
    roots = xp.sqrt(shares)
    rotated = basis * xp.sqrt(spectrum.values)[:, None] * roots
    smallest = lambdas.min()
    coef = spectrum.compute_solution(loadings, smallest)[:, 0]
    residuals = roots * centered - coef @ rotated
    coef = coef * spectrum.is_penalized
    sizes = spectrum.values + smallest
    products = rotated @ rotated.T
    gaps = spectrum.values - spectrum.values[:, None]
    is_close = abs(gaps) <= MIN_RELATIVE_GAP * xp.maximum(sizes, sizes[:, None])
    distant_terms = coef @ xp.where(is_close, 0, products * compute_reciprocal(gaps)).T
    linear = 2 * coef * (residuals @ rotated.T - sizes * distant_terms)
    quadratic = coef * (coef @ xp.where(is_close, products, 0))
    magnitude = coef**2 * products.diagonal()

    increase = (lambdas - smallest)[:, None]
    shrinkage = increase / (sizes[:, None] + increase)  # (K or 1, r, L)
    base = compute_dot(residuals, residuals)
    change = (linear[:, None] @ shrinkage + quadratic[:, None] @ shrinkage**2)[:, 0]
    return base + change, MIN_RELATIVE_GAP**2 * (base + (magnitude[:, None] @ shrinkage)[:, 0])
