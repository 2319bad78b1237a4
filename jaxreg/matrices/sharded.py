"""A dense X whose rows are divided among devices. Only sums over rows cross between them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, ClassVar, Self

import jax
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxreg.matrices.base import add_trees
from jaxreg.matrices.dense import DenseMatrix
from jaxreg.runtime.arrays import Array

ROW_AXIS = "rows"
MATRIX_SPEC = PartitionSpec(None, ROW_AXIS)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ShardedMatrix(DenseMatrix):
    """X (1, n, q), with n / devices consecutive rows on each device of `mesh`."""

    mesh: Mesh = field(kw_only=True, metadata={"static": True})

    is_contiguous: ClassVar[bool] = False

    def _replace_values(self, values: Array, float32_values: Array | None = None) -> Self:
        return replace(self, values=values)

    def _map_shards(self, function: Callable, output_spec: PartitionSpec, *row_arrays: Any) -> Any:
        def apply_to_shard(values: Array, arrays: tuple) -> Any:
            return function(DenseMatrix(values, self.block_rows), *arrays)

        row_specs = jax.tree.map(
            lambda values: PartitionSpec(*[None] * (values.ndim - 1), ROW_AXIS), row_arrays
        )
        mapped = jax.shard_map(
            apply_to_shard,
            mesh=self.mesh,
            in_specs=(MATRIX_SPEC, row_specs),
            out_specs=output_spec,
            check_vma=False,
        )
        # XLA would otherwise compute them in shards, and then gather them for their other uses.
        replicated = lax.with_sharding_constraint(
            row_arrays, NamedSharding(self.mesh, PartitionSpec())
        )
        return mapped(self.values, replicated)

    def take_columns(self, indices: Array) -> Self:
        """Keep the columns `indices` (1, m)."""
        values = self._map_shards(lambda shard: shard.take_columns(indices).values, MATRIX_SPEC)
        return self._replace_values(values)

    def reduce_partitions[Tree](
        self, function: Callable[..., Tree], *row_arrays: Any, combine: Callable = add_trees
    ) -> Tree:
        """Apply `function` on each device, and combine the results on all."""

        def reduce_shard(shard: DenseMatrix, *arrays: Any) -> Tree:
            result = function(shard, *arrays)
            if combine is add_trees:
                return lax.psum(result, ROW_AXIS)
            return reduce(combine, lax.all_gather(result, ROW_AXIS))

        return self._map_shards(reduce_shard, PartitionSpec(), *row_arrays)
