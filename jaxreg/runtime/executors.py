"""The two ways to run a step of the solver from Python: eagerly on the host, or compiled."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax

from jaxreg.runtime.arrays import round_up_size
from jaxreg.runtime.compilation import Kernel


@dataclass(frozen=True)
class HostExecutor:
    """Runs steps on NumPy arrays of their exact sizes. Only the inner kernels are compiled."""

    is_eager: ClassVar[bool] = True
    is_accelerator: ClassVar[bool] = False

    def run_step(self, step: Kernel, *arguments: Any) -> Any:
        """Return the result of `step`, where the executor keeps its arrays."""
        return step.function(*arguments)

    def put_arrays[Tree](self, tree: Tree) -> Tree:
        """Move NumPy arrays to where the executor keeps its arrays."""
        return tree

    def fetch_arrays[Tree](self, tree: Tree) -> Tree:
        """Return the arrays of `tree` as NumPy arrays."""
        return tree

    def round_up(self, size: int, multiple: int = 16, classes_per_doubling: int = 1) -> int:
        """Return the length to which an axis of `size` is padded."""
        return size


@dataclass(frozen=True)
class DeviceExecutor:
    """Runs each step as one compiled program, with its arrays on a device or a mesh."""

    placement: Any  # a device or a sharding
    is_accelerator: bool

    is_eager: ClassVar[bool] = False

    def run_step(self, step: Kernel, *arguments: Any) -> Any:
        """Return the result of `step`, where the executor keeps its arrays."""
        return step(*arguments)

    def put_arrays[Tree](self, tree: Tree) -> Tree:
        """Move NumPy arrays to where the executor keeps its arrays."""
        if isinstance(self.placement, jax.Device):
            return jax.device_put(tree, self.placement)
        return tree  # a program on a mesh replicates its NumPy arguments, in every process

    def fetch_arrays[Tree](self, tree: Tree) -> Tree:
        """Return the arrays of `tree` as NumPy arrays."""
        return jax.device_get(tree)

    def round_up(self, size: int, multiple: int = 16, classes_per_doubling: int = 1) -> int:
        """Return the length to which an axis of `size` is padded, so that programs are shared."""
        return size if size == 1 else round_up_size(size, multiple, classes_per_doubling)


type Executor = HostExecutor | DeviceExecutor
