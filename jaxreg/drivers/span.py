"""The span of some columns, and how it changes when a term enters or leaves.

All of it works on a root of the Hessian, so its cost does not depend on the number of rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxreg.solvers.factorization import RANK_ULPS


class CenteredRoot(NamedTuple):
    """A square root of the Hessian over `curvature`, with the intercept eliminated."""

    matrix: np.ndarray  # (r, p) with columns of unit length, or of none
    scale: np.ndarray  # (p,) what each column of X was multiplied by; 0 for one that is left out
    center: np.ndarray  # (p,) the means of X under the curvature's weights
    magnitude: np.ndarray  # (p,) of each scaled column, which its rounding is relative to
    curvature: float


class Basis(NamedTuple):
    """k orthonormal directions among the root's columns."""

    vectors: np.ndarray  # (r, k)
    coefficients: np.ndarray  # (p, k) with matrix @ coefficients = vectors
    columns: np.ndarray  # (k,) the column that brought each

    def take_directions(self, index: slice | np.ndarray) -> Basis:
        """Keep some of the directions."""
        return Basis(*(part[..., index] for part in self))


def _project_out(basis: Basis, known: Basis) -> Basis:
    vectors, coefficients = basis.vectors, basis.coefficients
    for _ in range(2):  # the second pass removes the rounding error of the first
        overlap = known.vectors.T @ vectors
        vectors = vectors - known.vectors @ overlap
        coefficients = coefficients - known.coefficients @ overlap
    return Basis(vectors, coefficients, basis.columns)


def _concatenate_bases(bases: Sequence[Basis]) -> Basis:
    return Basis(*(np.concatenate(parts, axis=-1) for parts in zip(*bases, strict=True)))


def _orthonormalize_basis(basis: Basis, roundoff: np.ndarray) -> Basis:
    """Run Gram-Schmidt in order, and leave out any column of which only rounding error remains."""
    if (count := len(basis.columns)) > 1:
        first = _orthonormalize_basis(basis.take_directions(slice(count // 2)), roundoff)
        rest = _project_out(basis.take_directions(slice(count // 2, None)), first)
        return _concatenate_bases([first, _orthonormalize_basis(rest, roundoff)])
    length = np.linalg.norm(basis.vectors)
    if length <= np.linalg.norm(roundoff * basis.coefficients.T):
        return basis.take_directions(slice(0))
    return Basis(basis.vectors / length, basis.coefficients / length, basis.columns)


class SpanChanges(NamedTuple):
    """The directions that C candidate models gain over a span, or lose."""

    basis: Basis  # u in all
    signs: np.ndarray  # (C, u): 1 for a candidate's gains, -1 for its losses, and else 0

    @property
    def rank_changes(self) -> np.ndarray:
        """Each candidate's change in rank (C,)."""
        return self.signs.sum(axis=1).astype(int)


class Span:
    """The space of the columns in `mask` (p,). Of aliased ones, the earlier are kept.

    `data_roundoff` (p,) is the error of each column's entries, if X was less precise than float64.
    """

    def __init__(self, root: CenteredRoot, mask: np.ndarray, data_roundoff: np.ndarray) -> None:
        self.mask = mask
        self._matrix = root.matrix
        # This is stricter than Newton's method, which so resolves whatever is kept here.
        magnitude = np.sqrt(np.count_nonzero(root.scale)) + root.magnitude
        self._roundoff = (
            4 * RANK_ULPS * np.finfo(float).eps * magnitude + data_roundoff * root.scale
        )
        self.basis = _orthonormalize_basis(self._get_columns(np.flatnonzero(mask)), self._roundoff)
        self.is_kept = np.isin(np.arange(len(mask)), self.basis.columns)

    def _get_columns(self, columns: np.ndarray) -> Basis:
        selector = np.arange(len(self.mask))[:, None] == columns
        return Basis(self._matrix[:, columns], selector.astype(float), columns)

    def _compute_removal(self, term: np.ndarray, aliased: Basis) -> tuple[Basis, Basis]:
        """Return the directions that only `term` gives, and those that `aliased` ones restore."""
        columns = term[self.is_kept[term]]
        rotation = np.linalg.qr(self.basis.coefficients[columns].T)[0]
        lost = Basis(self.basis.vectors @ rotation, self.basis.coefficients @ rotation, columns)
        if len(aliased.columns):
            aliased = aliased.take_directions(~np.isin(aliased.columns, term))
        overlap = lost.vectors.T @ self._matrix[:, aliased.columns]
        restored = Basis(
            lost.vectors @ overlap,
            aliased.coefficients + lost.coefficients @ overlap,
            aliased.columns,
        )
        return lost, _orthonormalize_basis(restored, self._roundoff)

    def compute_changes(self, terms: Sequence[np.ndarray]) -> SpanChanges:
        """Describe each of `terms` leaving, if its columns are in the mask, or else entering."""
        others = _project_out(self._get_columns(np.flatnonzero(~self.is_kept)), self.basis)
        positions = np.cumsum(~self.is_kept) - 1
        aliased = others.take_directions(self.mask[others.columns])
        bases = [others.take_directions(slice(0))]
        owners: list[int] = []
        signs: list[int] = []
        for number, term in enumerate(terms):
            if self.mask[term[0]]:
                changes = dict(zip((-1, 1), self._compute_removal(term, aliased), strict=True))
            else:
                changes = {
                    1: _orthonormalize_basis(
                        others.take_directions(positions[term]), self._roundoff
                    )
                }
            for sign, basis in changes.items():
                bases.append(basis)
                owners += [number] * len(basis.columns)
                signs += [sign] * len(basis.columns)
        return SpanChanges(
            _concatenate_bases(bases), (np.arange(len(terms))[:, None] == owners) * np.array(signs)
        )
