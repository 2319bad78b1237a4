"""The elastic net, sum(l1 |u| + l2 u^2 / 2), with optional bounds on u."""

from typing import Any, NamedTuple

import jax

from jaxreg.penalties.base import Interval
from jaxreg.runtime.arrays import (
    Array,
    compute_dot,
    compute_reciprocal,
    get_namespace,
    take_columns,
)


class SoftThreshold(NamedTuple):
    """The elastic net's proximal operator on a correction. All fields are (K, C, m)."""

    positive_slope: Array  # of the objective, where the new coefficient is positive
    negative_slope: Array
    zero_step: Array  # the step that makes the coefficient 0
    shrinkage: Array | None  # from the ridge term
    bounds: Interval | None

    def apply_prox(self, point: Array) -> Array:
        """Return the proximal point (K, C, m) of `point`."""
        xp = get_namespace(point)
        if_positive = point - self.positive_slope
        if_negative = point - self.negative_slope
        if self.shrinkage is not None:
            if_positive *= self.shrinkage
            if_negative *= self.shrinkage
        step = xp.minimum(xp.maximum(self.zero_step, if_positive), if_negative)
        if self.bounds is None:
            return step
        return xp.minimum(xp.maximum(step, self.bounds.lower), self.bounds.upper)


class ElasticNetPenalty(NamedTuple):
    """An implementation of `Penalty`, which documents the members."""

    l1: Array
    l2: Array | None
    bounds: Interval | None

    def scale_terms(self, l1_strength: Array, l2_strength: Array | None) -> ElasticNetPenalty:
        """Multiply the two terms by strengths (K, C, 1)."""
        xp = get_namespace(self.l1)
        # An infinite strength times a zero coefficient would be NaN.
        max_strength = float(xp.finfo(self.l1.dtype).max) ** 0.75
        l1 = xp.minimum(self.l1 * l1_strength, max_strength)
        if l2_strength is None or self.l2 is None:
            return ElasticNetPenalty(l1, None, self.bounds)
        return ElasticNetPenalty(l1, xp.minimum(self.l2 * l2_strength, max_strength), self.bounds)

    def take_columns(self, indices: Array) -> ElasticNetPenalty:
        """Keep the columns `indices` (K, m)."""
        return jax.tree.map(lambda values: take_columns(values, indices), self)

    def slice_columns(self, start: int) -> ElasticNetPenalty:
        """Keep the columns from `start` on."""
        return jax.tree.map(lambda values: values[..., start:], self)

    def compute_value(self, coef: Array) -> Array:
        """Return the penalty (K, C, 1)."""
        value = compute_dot(abs(coef), self.l1)
        return value if self.l2 is None else value + compute_dot(coef * self.l2, coef) / 2

    def compute_kkt_violation(self, coef: Array, gradient: Array) -> Array:
        """Return the distance (K, C, m) of minus the loss `gradient` from the subdifferential."""
        xp = get_namespace(coef)
        slope = gradient + self.l1 * xp.sign(coef)
        if self.l2 is not None:
            slope = slope + self.l2 * coef
        violation = xp.maximum(abs(slope) - self.l1 * (coef == 0), 0)
        if self.bounds is None:
            return violation
        return violation * self._can_descend(coef, slope, self.bounds)

    @staticmethod
    def _can_descend(coef: Array, slope: Array, bounds: Interval) -> Array:
        return ((slope > 0) & (coef > bounds.lower)) | ((slope < 0) & (coef < bounds.upper))

    def compute_lambda_max(self, gradient: Array) -> Array:
        """Return the strength (K, A, m) below which each zero coefficient becomes nonzero."""
        strength = abs(gradient) * compute_reciprocal(self.l1)
        if self.bounds is None:
            return strength
        return strength * self._can_descend(0, gradient, self.bounds)

    def find_linear_interval(self, reference: Array) -> Interval:
        """Return the interval around `reference` (K, 1, m) on which |u| is linear."""
        xp = get_namespace(reference)
        lower, upper = self.bounds or Interval(-xp.inf, xp.inf)
        has_kink = self.l1[:, :1] > 0
        zeros = xp.zeros_like(reference)
        return Interval(
            lower=xp.where(has_kink & (reference >= 0), zeros, lower),
            upper=xp.where(has_kink & (reference <= 0), zeros, upper),
        )

    def compute_linear_slope(self, reference: Array) -> Array:
        """Return the slope (K, C, m) of the L1 term on that interval."""
        return self.l1 * get_namespace(reference).sign(reference)

    def build_prox(
        self, coef: Array, gradient: Array, step_unit: Array, gradient_rate: Array, dtype: type
    ) -> SoftThreshold:
        """Return the operator for steps of x * `step_unit`, with slopes times `gradient_rate`."""
        shrinkage = bounds = None
        if self.l2 is not None:
            gradient = gradient + self.l2 * coef
            shrinkage = (1 / (1 + self.l2 * (step_unit * gradient_rate))).astype(dtype)
        if self.bounds is not None:
            bounds = Interval(
                *(((bound - coef) / step_unit).astype(dtype) for bound in self.bounds)
            )
        return SoftThreshold(
            positive_slope=((gradient + self.l1) * gradient_rate).astype(dtype),
            negative_slope=((gradient - self.l1) * gradient_rate).astype(dtype),
            zero_step=(-coef / step_unit).astype(dtype),
            shrinkage=shrinkage,
            bounds=bounds,
        )

    def apply_step(self, prox: Any, coef: Array, step: Array, step_unit: Array) -> Array:
        """Return the coefficients after a proximal point `step`, exactly on any 0 or bound."""
        xp = get_namespace(coef)
        new_coef = (coef + step * step_unit) * (step != prox.zero_step)
        if self.bounds is None:
            return new_coef
        new_coef = xp.where(step == prox.bounds.lower, -xp.inf, new_coef)
        new_coef = xp.where(step == prox.bounds.upper, xp.inf, new_coef)
        return xp.clip(new_coef, self.bounds.lower, self.bounds.upper)
