"""Choose the sizes and methods of a working-set iteration, from the problem and the device."""

import math
from typing import Any, NamedTuple

import numpy as np

from jaxreg.runtime.arrays import round_up_size
from jaxreg.solvers.config import SolverConfig
from jaxreg.solvers.problem import Problem
from jaxreg.solvers.proximal_gradient import KERNEL_BATCH_SIZES

# Folds share one working set from this many rows for each column, and one Hessian from this many
# for each column of the working set.
POOLED_SET_ASPECT = 4
POOLED_HESSIAN_ASPECT = 16
# The kernel sizes that a growing border passes through. The others hold all columns of an X.
STEP_SIZES = (64, 128, 256, 384)
MIN_DEVICE_SIZE = 512
DEVICE_SIZE_GROWTH = 3
# With a sparse X a step costs a pass over the entries, so matrix-free models are cheap to rebuild.
MATRIX_FREE_NEWTON_STEPS = 3


class IterationPlan(NamedTuple):
    """The static arguments of one iteration. Each distinct plan is a program on a device."""

    size: int  # m
    border_size: int  # r
    kernel_size: int | None  # to which the host pads the border for its compiled loop
    chunk_size: int  # C
    has_ridge: bool
    is_pooled: bool  # the problems share their working set, and advance together
    may_pool_hessian: bool
    is_matrix_free: bool
    is_model_exact: bool
    factor_dtype: Any
    use_float32_loss: bool
    estimates_objective: bool  # from the gradients, after the first steps; not under tracing
    max_newton_steps: int
    is_lockstep: bool  # the proximal loop runs all problems at once
    limits_chunk_span: bool
    uses_continuation: bool


class Demand(NamedTuple):
    """What the next iteration needs, over all problems."""

    required_count: int  # the most columns
    fixed_count: int  # the fewest columns that can be eliminated
    failure_count: int


class PathPlanner:
    """Makes the plans for the paths of one batch."""

    def __init__(
        self,
        problem: Problem,
        count: int,
        lambda_count: int,
        has_ridge: bool,
        is_accelerator: bool,
        config: SolverConfig,
    ) -> None:
        loss = problem.loss
        self.config = config
        self.fit_count = count * lambda_count
        self.has_ridge = has_ridge
        self.is_accelerator = is_accelerator
        self.dtype = problem.null_coef.dtype
        self.coef_count = problem.null_coef.shape[2]
        row_count, column_count = loss.X.shape
        self.predictor_count = row_count * loss.family.predictor_count
        self.row_count = row_count
        self.has_gram = problem.gram is not None
        self.is_quadratic = loss.is_quadratic
        self.is_sparse = loss.X.is_sparse
        self.is_wide = row_count < column_count and not self.has_gram
        is_tall = row_count >= POOLED_SET_ASPECT * column_count
        self.is_pooled = (
            not self.has_gram and loss.X.is_shared and (is_tall or not loss.X.is_contiguous)
        )
        self.may_pool_hessian = self.is_pooled and count > 1 and not self.is_sparse
        self.use_float32_loss = (
            loss.family.has_zero_minimum
            and not (self.is_quadratic or self.is_sparse)
            and self.dtype == np.float64
            and self.predictor_count >= config.min_float32_rows
        )
        is_tiny = self.is_quadratic and self.coef_count <= config.tiny_size
        is_tiny |= (
            count == 1 and max(self.coef_count, self.predictor_count) <= 2 * config.small_size
        )
        self.chunk_size = config.wide_chunk_size if is_accelerator or is_tiny else config.chunk_size
        if lambda_count == 1:
            self.chunk_size = 1

    def _get_max_explicit_size(self) -> int:
        config = self.config
        if self.has_gram:
            return self.coef_count
        limit = config.max_sparse_hessian_size if self.is_sparse else config.max_hessian_size
        return min(
            limit, max(config.max_hessian_aspect * self.predictor_count, 2 * config.small_size)
        )

    def _get_kernel_size(self, border_size: int) -> int | None:
        if self.fit_count < self.config.min_kernel_fit_count:
            return None
        # Each size is a compilation, so a path starts with one that it will keep for long.
        likely_size = self.predictor_count * (1.25 if self.is_quadratic else 0.75)
        likely_size = min(likely_size, self.coef_count, self.config.small_size)
        needed_size = max(border_size, likely_size)
        sizes = (size for size in KERNEL_BATCH_SIZES if size >= needed_size)
        return next((size for size in sizes if size in STEP_SIZES or size >= self.coef_count), None)

    def create_plan(self, size: int, border_size: int, use_float64: bool) -> IterationPlan:
        """Return the plan for these sizes. `use_float64` is for a chunk that makes no progress."""
        config = self.config
        is_matrix_free = size > self._get_max_explicit_size()
        may_pool_hessian = (
            self.may_pool_hessian
            and not (is_matrix_free or use_float64)
            and config.min_pooled_size <= size <= self.row_count / POOLED_HESSIAN_ASPECT
        )
        is_model_exact = self.is_quadratic and not may_pool_hessian
        max_newton_steps = config.max_newton_steps
        if is_matrix_free and not self.is_quadratic:
            max_newton_steps = min(max_newton_steps, MATRIX_FREE_NEWTON_STEPS)
        config.report_method(
            "matrix-free" if is_matrix_free else "schur" if border_size < size else "border"
        )
        if may_pool_hessian:
            config.report_method("pooled Hessian")
        if use_float64:
            config.report_method("float64 factor")
        return IterationPlan(
            size=size,
            border_size=size if is_matrix_free else border_size,
            kernel_size=self._get_kernel_size(border_size),
            chunk_size=self.chunk_size,
            has_ridge=self.has_ridge,
            is_pooled=self.is_pooled,
            may_pool_hessian=may_pool_hessian,
            is_matrix_free=is_matrix_free,
            is_model_exact=is_model_exact,
            factor_dtype=np.dtype(self.dtype if use_float64 else np.float32),
            use_float32_loss=self.use_float32_loss and not use_float64,
            estimates_objective=False,
            max_newton_steps=max_newton_steps,
            is_lockstep=self.is_accelerator,
            limits_chunk_span=self.is_wide or self.has_ridge or not self.is_quadratic,
            uses_continuation=self.is_wide,
        )

    def _should_use_all_columns(self, required_count: int) -> bool:
        # Over tall rows, a working set costs a further pass over X for the columns outside it.
        share = 0.25 if self.is_pooled and not self.is_sparse else 0.9
        is_small = self.coef_count <= self.config.small_size
        is_cheap = (
            self.coef_count <= self._get_max_explicit_size()
            or self.coef_count <= 2 * required_count
        )
        return is_small or (required_count >= share * self.coef_count and is_cheap)

    def plan_eager_iteration(self, demand: Demand) -> IterationPlan:
        """Return a plan with exactly the sizes that `demand` needs."""
        config = self.config
        use_float64 = demand.failure_count >= config.float64_failure_count
        required_count = min(demand.required_count, self.coef_count)
        size = self.coef_count if self._should_use_all_columns(required_count) else required_count
        if size <= config.tiny_size and self.is_quadratic and not demand.failure_count:
            return self.create_plan(size, size, use_float64)
        # Spare columns of a small working set join the border, and those of a large one are frozen.
        last_column = size if size <= 2 * config.small_size else required_count
        border_size = min(max(last_column - demand.fixed_count, 2), size)
        plan = self.create_plan(size, border_size, use_float64)
        return plan._replace(estimates_objective=plan.use_float32_loss and not demand.failure_count)

    def _round_up_for_device(self, size: int, limit: int) -> int:
        growth_count = max(math.ceil(math.log(size / MIN_DEVICE_SIZE, DEVICE_SIZE_GROWTH)), 0)
        rounded = MIN_DEVICE_SIZE * DEVICE_SIZE_GROWTH**growth_count
        return limit if 2 * rounded > limit else rounded

    def plan_device_iteration(self, demand: Demand, previous_size: int) -> IterationPlan:
        """Return a plan from a short ladder of sizes, since each is a compilation."""
        required_count = max(min(demand.required_count, self.coef_count), previous_size)
        max_explicit_size = self._get_max_explicit_size()
        limit = self.coef_count
        if required_count <= max_explicit_size < self.coef_count:
            limit = max_explicit_size
        size = self._round_up_for_device(required_count, limit)
        use_float64 = demand.failure_count >= self.config.float64_failure_count
        return self._plan_static_iteration(size, use_float64)

    def _plan_static_iteration(self, size: int, use_float64: bool) -> IterationPlan:
        """Return a plan whose border does not depend on the data. A ridge term rules out F."""
        border_size = size
        if size > self.config.small_size and not self.has_ridge:
            border_size = min(round_up_size(max(size / 3, 96)), size)
        return self.create_plan(size, border_size, use_float64)

    def plan_traced_stages(self, is_pure_ridge: bool) -> list[IterationPlan]:
        """Return the plans of a traced path, in order. Each is a loop in the caller's program."""
        sizes = [self.coef_count]
        if self.coef_count > self.config.small_size and not is_pure_ridge:
            # A lasso keeps at most n columns, and a chunk needs about half as many again.
            lasso_size = round_up_size(1.5 * self.predictor_count + 64)
            if lasso_size < self.coef_count and not self.has_gram:
                sizes = [min(lasso_size, self._get_max_explicit_size())]
                if self.has_ridge or sizes[0] < lasso_size:
                    sizes.append(self.coef_count)
            if len(sizes) == 1 and sizes[0] >= 3 * self.config.small_size:
                sizes.insert(0, round_up_size(sizes[0] / 3))
        return [self._plan_static_iteration(size, False) for size in sizes]

    def get_exact_size(self) -> int:
        """Return the working-set size of the active-set method inside a traced program."""
        lasso_size = max(2 * self.predictor_count + 32, 256)
        return min(self.coef_count, lasso_size, self.config.max_exact_size)
