"""Closed-form ridge: one decomposition of a fold serves every lambda and every target."""

from typing import NamedTuple

from jaxreg.families.base import Response
from jaxreg.families.gaussian import GAUSSIAN
from jaxreg.matrices.dense import DenseMatrix
from jaxreg.penalties.elastic_net import ElasticNetPenalty
from jaxreg.runtime.arrays import (
    Array,
    compute_reciprocal,
    get_namespace,
    multiply_vectors,
    pad_axis,
)
from jaxreg.runtime.linalg import compute_gram, compute_svd
from jaxreg.solvers.factorization import compute_r_factor, compute_revealing_svd, get_qr_magnitude
from jaxreg.solvers.kkt import Certificate, compute_certificate, compute_column_units
from jaxreg.solvers.losses import RowLoss
from jaxreg.solvers.problem import ColumnInfo, Problem

# Eigenvalues of the n x n kernel below this many roundings of the largest are 0.
KERNEL_ULPS = 450
# The Hessian's trace, or its largest eigenvalue, times this is a lambda with a nearly null fit.
RIDGE_GRID_MARGIN = 1e3
# Rotating back can increase a violation, so the rotated problem is solved this much more tightly.
ROTATED_TOL_FACTOR = 0.03


class Spectrum(NamedTuple):
    """r directions in which both the squared loss and the ridge penalty are diagonal."""

    directions: Array  # (r, d) in standardized coefficients, with 0 for the intercept
    values: Array  # (r,) the mean square of X along each; 0 for one that is not in use
    is_penalized: Array  # (r,) the penalty along each: 1, or 0 among the unpenalized columns

    def compute_solution(self, loadings: Array, lambdas: Array) -> Array:
        """Return the solutions (K, L, r), for `loadings` (K, 1, r) and `lambdas` (K, L, 1)."""
        return loadings * compute_reciprocal(self.values + lambdas * self.is_penalized)


def _as_squared_loss(loss: RowLoss) -> RowLoss:
    return loss._replace(family=GAUSSIAN, response=Response(loss.response.y[:1], None, None))


def _get_column_factor(problem: Problem) -> Array:
    """Return the factor (d,) that gives each penalized column a unit penalty, and 0 elsewhere."""
    l2 = problem.penalty.l2
    assert l2 is not None
    return (problem.columns.is_usable * compute_reciprocal(get_namespace(l2).sqrt(l2)))[0, 0]


def compute_gram_spectrum(problem: Problem) -> Spectrum:
    """Decompose one fold's Gram matrix, or its n x n kernel if that is smaller, in ascending order.

    This squares the condition number, and it ignores unpenalized columns.
    """
    loss = _as_squared_loss(problem.loss)
    xp = get_namespace(loss.weights)
    factor = _get_column_factor(problem)
    zeros = xp.zeros_like(problem.null_coef[:1])
    if problem.gram is None and loss.X.shape[0] < len(factor):
        rows = compute_r_factor(loss, zeros) * factor
        values, left = xp.linalg.eigh(compute_gram(rows.T[None])[0])
        values = xp.where(values > KERNEL_ULPS * xp.finfo(values.dtype).eps * values[-1], values, 0)
        right = (left * compute_reciprocal(xp.sqrt(values))).T @ rows
        return Spectrum(right * factor, values, xp.ones_like(values))
    gram = (problem.gram or loss).compute_hessian(zeros, zeros.dtype).matrix[0]
    values, right = xp.linalg.eigh(gram * factor * factor[:, None])
    # Directions beyond the rank that the rows can have are rounding, which a tiny lambda amplifies.
    row_rank = xp.count_nonzero(loss.weights) - problem.columns.is_usable[0, 0, 0]
    is_real = xp.arange(len(values))[::-1] < xp.minimum(row_rank, xp.count_nonzero(factor))
    values = is_real * xp.maximum(values, 0)
    return Spectrum(is_real[:, None] * right.T * factor, values, xp.ones_like(values))


def compute_row_spectrum(problem: Problem, has_free_columns: bool) -> Spectrum:
    """Decompose one fold's rows by QR and SVD, with the unpenalized columns projected out."""
    loss = _as_squared_loss(problem.loss)
    xp = get_namespace(loss.weights)
    triangle = compute_r_factor(loss, xp.zeros_like(problem.null_coef[:1]))
    constant = triangle[:, :1]  # of length 1, or 0 without an intercept
    triangle = triangle - constant @ (constant.T @ triangle)
    is_feature = problem.columns.is_usable[0, 0] & (xp.arange(triangle.shape[1]) > 0)
    magnitude = problem.columns.data_magnitude[0, 0] + get_qr_magnitude(loss.X.shape[0])

    def compute_rank(is_used: Array) -> Array:
        """Judge the rank on standardized columns, whatever the penalty makes of them."""
        return xp.count_nonzero(compute_revealing_svd(triangle * is_used, magnitude * is_used)[0])

    def decompose_columns(
        matrix: Array, factor: Array, rank: Array, penalty: int
    ) -> tuple[Array, Spectrum]:
        # On very unequal scales, an SVD keeps its small values only if large columns come first.
        order = xp.argsort(-factor)
        left, values, right = compute_svd((matrix * factor)[:, order])
        values = values * (xp.arange(len(values)) < rank)
        directions = (values > 0)[:, None] * right[:, xp.argsort(order)] * factor
        return left * (values > 0), Spectrum(directions, values**2, xp.full_like(values, penalty))

    factor = _get_column_factor(problem)
    rank = compute_rank(is_feature)
    if not has_free_columns:
        return decompose_columns(triangle, factor, rank, 1)[1]
    is_free = is_feature & (factor == 0)
    free_rank = compute_rank(is_free)
    basis, free = decompose_columns(triangle, is_free.astype(factor.dtype), free_rank, 0)
    overlap = basis.T @ triangle
    penalized = decompose_columns(triangle - basis @ overlap, factor, rank - free_rank, 1)[1]
    # Each penalized direction brings along the unpenalized coefficients that cancel its overlap.
    cancelling = (penalized.directions @ overlap.T) * compute_reciprocal(xp.sqrt(free.values))
    penalized = penalized._replace(directions=penalized.directions - cancelling @ free.directions)
    return Spectrum(*(xp.concatenate(parts) for parts in zip(free, penalized, strict=True)))


def compute_loadings(problem: Problem, spectrum: Spectrum, refinement_count: int) -> Array:
    """Return the mean products (K, 1, r) of K targets with the spectrum's directions.

    Iterative refinement recovers the digits that an ill-conditioned X takes from them.
    """
    loadings = -multiply_vectors(problem.null_gradient, spectrum.directions.T)
    for _ in range(refinement_count):
        coef = multiply_vectors(loadings * compute_reciprocal(spectrum.values), spectrum.directions)
        gradient = problem.loss.evaluate_at(problem.null_coef + coef).gradient
        loadings = loadings - multiply_vectors(gradient, spectrum.directions.T)
    return loadings


def expand_solution(
    problem: Problem,
    spectrum: Spectrum,
    rotated: Array,
    intercept: Array,
    lambdas: Array,
    tol: Array,
) -> tuple[Array, Certificate]:
    """Turn `rotated` (K, L, r) and `intercept` (K, L or 1, 1) into certified coefficients."""
    xp = get_namespace(rotated)
    is_constant = xp.arange(spectrum.directions.shape[1]) == 0
    coef = multiply_vectors(rotated, spectrum.directions) + intercept * is_constant
    penalty = problem.penalty.scale_terms(xp.zeros_like(lambdas[:1, :1]), lambdas)
    evaluation = problem.fastest_loss.evaluate_at(coef)
    violation = penalty.compute_kkt_violation(coef, evaluation.gradient)
    units = compute_column_units(penalty, problem.columns.magnitude, problem.scale)
    return coef, compute_certificate(
        coef, evaluation, violation, penalty, units, problem.scale, tol
    )


def solve_closed_form(
    problem: Problem, spectrum: Spectrum, loadings: Array, lambdas: Array, tol: Array
) -> tuple[Array, Certificate]:
    """Return the gaussian ridge fits (K, L, d) of K targets at `lambdas` (K, L, 1)."""
    rotated = spectrum.compute_solution(loadings, lambdas)
    return expand_solution(problem, spectrum, rotated, problem.null_coef[..., :1], lambdas, tol)


def compute_orthonormal_rows(loss: RowLoss, spectrum: Spectrum) -> Array:
    """Return the rows of X (r, n) in the spectrum's directions, each with a mean square of 1."""
    inverse_root = compute_reciprocal(get_namespace(loss.weights).sqrt(spectrum.values))
    return loss.X.matvec(
        loss.unstandardize_coef((inverse_root[:, None] * spectrum.directions)[None])
    )[0]


def build_rotated_problem(problem: Problem, spectrum: Spectrum) -> Problem:
    """Restate wide ridge for any family on the r <= n directions that the rows span."""
    loss = problem.loss
    xp = get_namespace(loss.weights)
    rows = compute_orthonormal_rows(loss, spectrum)
    values = xp.concatenate([xp.ones_like(rows[:1]), rows])[None]
    is_usable = xp.concatenate([problem.columns.is_usable[0, 0, :1], spectrum.values > 0])[
        None, None
    ]
    zeros = xp.zeros(is_usable.shape, rows.dtype)
    strength = xp.concatenate(
        [zeros[0, 0, :1], spectrum.is_penalized * compute_reciprocal(spectrum.values)]
    )
    strength = xp.where(is_usable, strength, xp.maximum(strength.max(), 1))
    X = DenseMatrix(values, len(values[0, 0]), is_transposed=True)
    return problem._replace(
        loss=loss._replace(X=X, center=zeros, inverse_scale=zeros + is_usable),
        penalty=ElasticNetPenalty(xp.sqrt(strength), strength, None),
        columns=ColumnInfo(is_usable, zeros + 1, zeros),
        null_coef=pad_axis(problem.null_coef[..., :1], is_usable.shape[2]),
        null_gradient=zeros,
    )


def expand_rotated_solution(
    problem: Problem, spectrum: Spectrum, coef: Array, lambdas: Array, tol: Array
) -> tuple[Array, Certificate]:
    """Turn the fits `coef` (1, L, 1 + r) of a rotated problem into those of `problem`."""
    rotated = coef[..., 1:] * compute_reciprocal(get_namespace(coef).sqrt(spectrum.values))
    return expand_solution(problem, spectrum, rotated, coef[..., :1], lambdas, tol)


def can_use_spectrum(problem: Problem, max_size: int) -> bool:
    """Return whether a fold can be decomposed. A wide X has to be written out for that."""
    X = problem.loss.X
    row_count, column_count = X.shape
    if problem.loss.family.is_multiclass:
        return False
    if X.is_sparse:
        feature_count = column_count - 1
        return min(row_count, feature_count) * feature_count <= max_size**2
    return X.is_contiguous or row_count >= column_count


def should_use_spectrum(problem: Problem, max_size: int) -> bool:
    """Return whether ridge is faster through a spectrum than by the path loop."""
    row_count, column_count = problem.loss.X.shape
    is_faster = problem.loss.is_quadratic or row_count < column_count
    return is_faster and problem.penalty.bounds is None and can_use_spectrum(problem, max_size)
