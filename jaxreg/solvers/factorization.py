"""A square root of one problem's Hessian, and its pseudo-inverse on a set of columns.

Cholesky is used where it keeps enough digits. Otherwise the root comes from a QR of the rows, which
does not square the condition number, and an SVD reveals its rank.
"""

import math
from typing import NamedTuple

from jaxreg.families.base import Response
from jaxreg.matrices.base import DesignMatrix
from jaxreg.runtime.arrays import Array, compute_reciprocal, get_namespace, pad_axis, run_branch
from jaxreg.runtime.linalg import (
    add_diagonal,
    compute_cholesky,
    compute_gram,
    compute_svd,
    get_diagonal,
    invert_triangle,
)
from jaxreg.solvers.losses import RowLoss
from jaxreg.solvers.problem import Problem

RANK_ULPS = 8
# The largest variance inflation factor for which a Cholesky factor is the root, and for which it
# may give a step that later ones refine. By bytes of a float.
MAX_ROOT_INFLATION = {8: 2e4, 4: 1e3}
MAX_STEP_INFLATION = {8: 1e8, 4: 1e3}
# A column this many standard deviations from 0 has lost enough digits to count as inflated.
MAX_CHOLESKY_MAGNITUDE = 1e6


class HessianRoot(NamedTuple):
    """R (r, m) with R'R = the Hessian of the columns divided by `length`."""

    matrix: Array  # columns of unit length, or 0 for one that is not in use
    length: Array  # (m,) the square root of the Hessian's diagonal
    magnitude: Array  # (m,) of each unit column's entries, which its rounding error is relative to
    is_cholesky: Array


class PseudoInverse(NamedTuple):
    """The pseudo-inverse D'D of R'R."""

    directions: Array  # (r, m) D
    row_space: Array  # (r, m) an orthonormal basis of the row space of R, padded with zeros


def compute_r_factor(loss: RowLoss, coef: Array) -> Array:
    """Return a matrix (r, m) whose Gram matrix is the Hessian at `coef` (1, 1, m), by QR."""
    xp = get_namespace(coef)
    size = coef.shape[2]
    raw = loss.unstandardize_coef(coef)
    layout = loss.get_layout()
    height = min(size, loss.X.shape[0] * loss.family.predictor_count)

    def compress_rows(rows: Array) -> Array:
        return (
            xp.linalg.qr(rows, mode="r") if len(rows) > height else pad_axis(rows, height, axis=0)
        )

    def compute_block(block: DesignMatrix, weights: Array, response: Response) -> Array:
        curvature = loss.compute_curvature(block, weights, response, raw)
        return compress_rows(curvature.compute_root(block, layout)[0])

    def combine_factors(first: Array, second: Array) -> Array:
        return compress_rows(xp.concatenate([first, second]))

    block_rows = max(loss.X.dense_block_rows, 8 * size // loss.family.predictor_count)
    if height < size and not loss.X.is_contiguous:  # a QR cannot compress rows that are so few
        block = loss.X.take_rows(xp.arange(loss.X.shape[0]))
        return compute_block(block, loss.weights, loss.response)
    return loss.X.reduce_row_blocks(
        compute_block, loss.weights, loss.response, block_rows=block_rows, combine=combine_factors
    )


def get_qr_magnitude(row_count: int) -> float:
    """Return what a QR of so many rows adds to a unit column's magnitude."""
    return 2 * math.sqrt(row_count)


def _invert_cholesky(gram: Array, is_used: Array) -> tuple[Array, Array, Array]:
    """Return L and L^-1 for `gram` (1, m, m) with a unit diagonal, and the inflation factors."""
    lower = compute_cholesky(
        add_diagonal(gram, ~is_used[None, None] * get_namespace(gram).ones_like(gram[:, :1]))
    )
    inverse = invert_triangle(lower)[0] * is_used
    return lower[0], inverse, (inverse * inverse).sum(axis=0)


def compute_hessian_root(
    problem: Problem, coef: Array, is_used: Array, l2: Array | None
) -> HessianRoot:
    """Factor the Hessian of the columns `is_used` (m,) at `coef` (1, 1, m), with any ridge `l2`."""
    xp = get_namespace(coef)
    loss = problem.loss
    size = coef.shape[2]
    data_magnitude = problem.columns.data_magnitude[0, 0]

    def factorize_qr() -> HessianRoot:
        matrix = compute_r_factor(loss, coef) * is_used
        # Standardized columns have about the length of the mean curvature's square root.
        typical_length = xp.sqrt((matrix * matrix).sum(axis=0).max())
        if l2 is not None:
            ridge = xp.diag(xp.sqrt(l2[0, 0]) * is_used)
            matrix = xp.linalg.qr(xp.concatenate([matrix, ridge]), mode="r")
        length = xp.sqrt((matrix * matrix).sum(axis=0))
        magnitude = data_magnitude * xp.minimum(typical_length * compute_reciprocal(length), 1)
        magnitude = (magnitude + get_qr_magnitude(loss.X.shape[0])) * (length > 0)
        return HessianRoot(
            matrix * compute_reciprocal(length), length, magnitude, xp.asarray(False)
        )

    if l2 is None and loss.X.shape[0] * loss.family.predictor_count < size:
        return factorize_qr()
    hessian = problem.fastest_loss.compute_hessian(coef, coef.dtype).matrix
    hessian = hessian if l2 is None else add_diagonal(hessian + 0, l2)
    length = xp.sqrt(get_diagonal(hessian)[0, 0]) * is_used
    inverse_length = compute_reciprocal(length)
    lower, _, inflation = _invert_cholesky(
        hessian * inverse_length * inverse_length[:, None], length > 0
    )
    inflation = inflation * xp.maximum(data_magnitude / MAX_CHOLESKY_MAGNITUDE, 1)
    is_accurate = (inflation < MAX_ROOT_INFLATION[coef.dtype.itemsize]).all()
    root = HessianRoot(
        lower.T * (length > 0), length, data_magnitude * (length > 0), xp.asarray(True)
    )
    return run_branch(is_accurate, lambda: root, factorize_qr)


def compute_revealing_svd(matrix: Array, magnitude: Array) -> tuple[Array, Array]:
    """Return the singular values and V' of `matrix`, with values that are only rounding set to 0.

    `magnitude` (m,) is how large each column's entries were before they were centered.
    """
    xp = get_namespace(matrix)
    _, values, right = compute_svd(matrix)
    roundoff = (
        RANK_ULPS * xp.finfo(values.dtype).eps * (values[0] + xp.sqrt(right**2 @ magnitude**2))
    )
    return xp.where(values > roundoff, values, 0), right


def compute_pseudo_inverse(matrix: Array, magnitude: Array) -> PseudoInverse:
    """Invert the Gram matrix of `matrix` (r, m), whose columns have a length of 1 or 0."""
    xp = get_namespace(matrix)

    def invert_by_svd() -> PseudoInverse:
        values, right = compute_revealing_svd(matrix, magnitude)
        right = right * is_used
        return PseudoInverse(
            compute_reciprocal(values)[:, None] * right, (values > 0)[:, None] * right
        )

    is_used = (matrix != 0).any(axis=0)
    if len(matrix) < matrix.shape[1]:
        return invert_by_svd()
    _, inverse, inflation = _invert_cholesky(compute_gram(matrix[None]), is_used)
    inflation = inflation * xp.maximum(magnitude / MAX_CHOLESKY_MAGNITUDE, 1) ** 2
    is_accurate = (inflation < MAX_STEP_INFLATION[matrix.dtype.itemsize]).all()
    by_cholesky = PseudoInverse(inverse, xp.diag(is_used.astype(matrix.dtype)))
    return run_branch(is_accurate, lambda: by_cholesky, invert_by_svd)
