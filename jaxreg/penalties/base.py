"""The interface through which the solver reads a penalty.

A penalty is a sparsity term with strengths `l1`, plus the ridge term sum(l2 u^2) / 2, as a
function of the standardized coefficients u (K, C, m). Implementations are pytrees whose leaves
have the columns on their last axis.
"""

from typing import NamedTuple, Protocol, Self

from jaxreg.runtime.arrays import Array


class Interval(NamedTuple):
    """Limits (K, 1, m) on the coefficients."""

    lower: Array
    upper: Array


class ProximalOperator(Protocol):
    """The proximal operator of gradient . step + penalty(coef + step), in float32 step units.

    It acts on a correction to the current coefficients. The loss gradient and the penalty slope
    have already cancelled in float64, so float32 resolves a step of any size. A column whose
    leaves are all 0 must map 0 to 0, because kernels pad with such columns.
    """

    def apply_prox(self, point: Array) -> Array:
        """Return the proximal point (K, C, m) of `point`."""


class Penalty(Protocol):
    """A penalty for K problems at C lambdas, or at unit strength with C = 1."""

    @property
    def l1(self) -> Array:
        """The strengths (K, C, m) of the sparsity term. 0 keeps a column in every working set."""

    @property
    def l2(self) -> Array | None:
        """The strengths (K, C, m) of the ridge term, or None if there is none."""

    @property
    def bounds(self) -> Interval | None:
        """The feasible coefficients, which include 0."""

    def scale_terms(self, l1_strength: Array, l2_strength: Array | None) -> Self:
        """Multiply the two terms by strengths (K, C, 1)."""

    def take_columns(self, indices: Array) -> Self:
        """Keep the columns `indices` (K, m)."""

    def slice_columns(self, start: int) -> Self:
        """Keep the columns from `start` on."""

    def compute_value(self, coef: Array) -> Array:
        """Return the penalty (K, C, 1)."""

    def compute_kkt_violation(self, coef: Array, gradient: Array) -> Array:
        """Return the distance (K, C, m) of minus the loss `gradient` from the subdifferential."""

    def compute_lambda_max(self, gradient: Array) -> Array:
        """Return the strength (K, A, m) below which each zero coefficient becomes nonzero.

        It is 0 for a column without a sparsity term.
        """

    def find_linear_interval(self, reference: Array) -> Interval:
        """Return the interval around `reference` (K, 1, m) on which the sparsity term is linear.

        Only a column whose coefficients are inside it can be eliminated, so an interval of no
        width keeps a column in the proximal loop.
        """

    def compute_linear_slope(self, reference: Array) -> Array:
        """Return the slope (K, C, m) of the sparsity term on that interval."""

    def build_prox(
        self, coef: Array, gradient: Array, step_unit: Array, gradient_rate: Array, dtype: type
    ) -> ProximalOperator:
        """Return the operator for steps of x * `step_unit`, with slopes times `gradient_rate`."""

    def apply_step(
        self, prox: ProximalOperator, coef: Array, step: Array, step_unit: Array
    ) -> Array:
        """Return the coefficients after a proximal point `step`, exactly on any 0 or bound."""
