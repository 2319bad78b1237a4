"""Estimate the memory that a job needs, and size its blocks and batches to fit."""

from typing import NamedTuple

import numpy as np

from jaxreg.solvers.objective import get_tile_size

# Estimates, in bytes: for each row, and for each row of each fold that is in progress.
ROW_BYTES = 24
FOLD_ROW_BYTES = 24
# A block of X is copied this often, and each of its rows takes this much for each class and fold.
BLOCK_COPY_COUNT = 4
PREDICTOR_BYTES = 200
HOST_BLOCK_ROWS = 1024
ACCELERATOR_BLOCK_ROWS = 65536
MIN_BLOCK_ROWS = 64
STREAMED_BLOCK_BYTES = 2**24


class MemoryPlan(NamedTuple):
    """How a job fits in its memory."""

    block_rows: int
    spare_bytes: float  # for the folds in progress
    fold_bytes: float  # what one takes over the rows
    gram_fold_bytes: float  # what one takes with a Gram matrix

    def get_max_fold_count(self, with_gram: bool) -> int:
        """Return how many folds fit at once."""
        fold_bytes = self.gram_fold_bytes if with_gram else self.fold_bytes
        return int(min(self.spare_bytes / fold_bytes, 2**20))


def get_block_rows(is_accelerator: bool) -> int:
    """Return the most rows in one block of a pass over X."""
    return ACCELERATOR_BLOCK_ROWS if is_accelerator else HOST_BLOCK_ROWS


def _format_bytes(size: float) -> str:
    return f"{size / 1e6:,.3g} MB" if size < 1e9 else f"{size / 1e9:,.3g} GB"


def plan_memory(
    shape: tuple[int, int],
    storage: str,
    resident_bytes: float,
    class_count: int,
    limit: float,
    is_accelerator: bool,
) -> MemoryPlan:
    """Plan a job on a "dense", "sparse" or "streamed" X, or raise with what it would need."""
    row_count, column_count = shape
    block_rows = get_block_rows(is_accelerator)
    if storage == "dense" and not is_accelerator:
        block_rows = get_tile_size(row_count)
    if storage == "streamed":
        block_rows = max(block_rows, STREAMED_BLOCK_BYTES // (8 * column_count))
    block_row_bytes = 10 * PREDICTOR_BYTES * class_count
    if storage != "sparse":
        block_row_bytes += 8 * BLOCK_COPY_COUNT * column_count
    block_rows = int(np.clip(0.2 * limit / block_row_bytes, MIN_BLOCK_ROWS, block_rows))
    fixed_bytes = (
        resident_bytes + ROW_BYTES * row_count + min(block_rows, row_count) * block_row_bytes
    )
    hessian_bytes = 12 * min(class_count * column_count, 2 * row_count, 4096) ** 2
    plan = MemoryPlan(
        block_rows=block_rows,
        spare_bytes=limit - fixed_bytes,
        fold_bytes=FOLD_ROW_BYTES * row_count + hessian_bytes,
        gram_fold_bytes=FOLD_ROW_BYTES * row_count + 32 * column_count**2,
    )
    if plan.get_max_fold_count(with_gram=False) < 1:
        raise ValueError(
            f"This problem needs about {_format_bytes(fixed_bytes + plan.fold_bytes)} of working "
            f"memory, and the limit is {_format_bytes(limit)}. Raise memory_limit, or use fewer "
            "rows or lambdas."
        )
    return plan
