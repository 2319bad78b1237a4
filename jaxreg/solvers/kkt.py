"""The optimality certificate. docs/method.md derives it."""

from typing import NamedTuple

from jaxreg.penalties.base import Penalty
from jaxreg.runtime.arrays import Array, compute_dot, get_namespace, sum_last_axis
from jaxreg.solvers.losses import LossEvaluation

# At tol = 1e-6 a violation may be 1/2000 of its column's penalty, whose square is below tol.
PENALTY_UNITS = 500
ROUNDING_ULPS = 8
# Rounding excuses a violation only up to this share of its column's penalty, by bytes of a float.
MAX_EXCUSED_SHARE = {8: 1e-5, 4: 3e-2}
# Coefficients may not cancel so far that their rounding is this share of the response's scale.
MAX_CANCELLATION_SHARE = 1e-2


class ToleranceScale(NamedTuple):
    """What the violations of K problems are measured against. All fields are (K, 1, 1)."""

    null_value: Array  # the intercept-only objective
    usable_count: Array  # the columns that may have a coefficient
    typical_curvature: Array  # 1 for a loss whose minimum is 0
    loss_roundoff: Array  # a difference in the loss that rounding may hide
    offset_magnitude: Array  # what rounds in the predictor besides the fit
    free_singular_value: Array  # the smallest of the unpenalized columns, over sqrt(their count)


class ColumnUnits(NamedTuple):
    """The parts of the certificate's units that do not depend on the coefficients."""

    l1: Array  # (K, C, m) the penalty's strength, or a substitute in an unpenalized column
    root_l2: Array | None
    magnitude: Array  # (K, 1, m) of a standardized column before it is centered
    max_magnitude: Array  # (K, 1, 1)


class Certificate(NamedTuple):
    """How near C points of K problems are to their optima. All fields are (K, C, 1)."""

    kkt: Array  # the largest violation, free of units
    converged: Array
    is_at_floor: Array  # within the tolerance, or within the gradient's rounding error
    max_violation: Array
    floor: Array  # the rounding error of the gradient
    objective: Array
    objective_roundoff: Array
    predictor_roundoff: Array


def compute_column_units(penalty: Penalty, magnitude: Array, scale: ToleranceScale) -> ColumnUnits:
    """Give each unpenalized column a strength that makes its violation as harmless as the others.

    Correcting it disturbs every penalized column, so it gets a quarter of their least strength. Its
    own gain is violation^2 over an eigenvalue, so the smallest singular value is a limit too.
    """
    xp = get_namespace(magnitude)
    is_free = penalty.l1 == 0 if penalty.l2 is None else (penalty.l1 == 0) & (penalty.l2 == 0)
    excluded = xp.where(is_free[:, :1], xp.inf, xp.zeros_like(magnitude))

    def substitute_free_units(strengths: Array, limit: Array) -> Array:
        least = (strengths + excluded).min(axis=2, keepdims=True)
        return strengths + is_free * xp.minimum(least / 4, limit)

    root_null = xp.sqrt(scale.null_value + scale.loss_roundoff)
    l1 = substitute_free_units(penalty.l1, scale.free_singular_value * root_null)
    root_l2 = None
    if penalty.l2 is not None:
        root_l2 = substitute_free_units(xp.sqrt(penalty.l2), scale.free_singular_value / 2)
    return ColumnUnits(l1, root_l2, magnitude, magnitude.max(axis=2, keepdims=True))


def compute_residual_norm(loss_value: Array, scale: ToleranceScale) -> Array:
    """Return a bound on the root mean square of the loss's derivative in the predictor."""
    xp = get_namespace(loss_value)
    return 2 * xp.sqrt(xp.minimum(loss_value, scale.null_value) * scale.typical_curvature)


def compute_certificate(
    coef: Array,
    evaluation: LossEvaluation,
    violation: Array,
    penalty: Penalty,
    units: ColumnUnits,
    scale: ToleranceScale,
    tol: Array,
) -> Certificate:
    """Measure the `violation` (K, C, m) of the optimality conditions at `coef`."""
    xp = get_namespace(coef)
    limits = xp.finfo(coef.dtype)
    tiny = float(limits.tiny)
    null_value = scale.null_value + scale.loss_roundoff
    penalty_value = penalty.compute_value(coef)
    objective = evaluation.value + penalty_value
    absolute = abs(coef)
    norm = sum_last_axis(absolute[..., 1:])
    max_violation = violation.max(axis=2, keepdims=True)

    # Weak duality bounds the objective's error by 2 * norm * violation.
    unit = null_value / (2 * (norm + xp.sqrt(null_value / scale.typical_curvature)) + tiny)
    # The penalty caps the unit, so the rule tightens as lambda falls.
    l1_share = null_value / (xp.maximum(null_value, 2 * PENALTY_UNITS * penalty_value) + tiny)
    strength = l1_share * units.l1
    if units.root_l2 is not None:
        strength += xp.sqrt((objective + scale.loss_roundoff) / scale.usable_count) * units.root_l2
    penalty_share = (violation / (strength + tiny)).max(axis=2, keepdims=True)
    kkt = xp.maximum(max_violation / (unit + tiny), penalty_share / PENALTY_UNITS)

    # A gradient inherits the rounding of the predictor, through the curvature, and of the residual.
    ulps = ROUNDING_ULPS * float(limits.eps)
    curvature = evaluation.mean_curvature
    magnitude = compute_dot(absolute, units.magnitude) + scale.offset_magnitude
    sensitivity = xp.maximum(xp.sqrt(curvature * scale.typical_curvature), curvature)
    roundoff = ulps * (magnitude * sensitivity + compute_residual_norm(evaluation.value, scale))
    floor = roundoff * units.max_magnitude

    # Far enough out the floor would excuse anything, but no optimum is worse than the null model.
    is_plausible = (objective <= 2 * null_value) & (
        ulps * norm * xp.sqrt(curvature) <= MAX_CANCELLATION_SHARE * xp.sqrt(null_value)
    )
    is_within_tol = kkt <= tol
    is_at_floor = is_plausible & (is_within_tol | (max_violation <= floor))
    is_resolved = is_within_tol | (penalty_share <= MAX_EXCUSED_SHARE[coef.dtype.itemsize])
    return Certificate(
        kkt=kkt,
        converged=is_at_floor & is_resolved,
        is_at_floor=is_at_floor,
        max_violation=max_violation,
        floor=floor,
        objective=objective,
        objective_roundoff=roundoff * magnitude + ulps * objective + scale.loss_roundoff,
        predictor_roundoff=ulps * magnitude,
    )


def create_placeholder_certificate(objective: Array) -> Certificate:
    """Return the certificate of points that have not been evaluated, given their `objective`."""
    xp = get_namespace(objective)
    zeros = xp.zeros_like(objective)
    is_true = xp.zeros_like(objective, bool)
    return Certificate(zeros + xp.inf, is_true, is_true, zeros, zeros, objective, zeros, zeros)
