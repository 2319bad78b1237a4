"""The thresholds that choose among the solver's methods."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

PATH_TOL = 1e-6
FIT_TOL = 1e-10
MAX_ITER = 100_000
MAX_STEP_COUNT = 2**30  # steps are counted in 32 bits


@dataclass(frozen=True)
class SolverConfig:
    """Settings that change the time that a fit takes, and not its certificate."""

    # Executors
    min_accelerator_entries: int = 2**22  # a smaller X is solved on the host, which starts sooner
    force_device_executor: bool = False  # run the accelerator's executor on any device
    min_kernel_fit_count: int = 4  # for fewer fits, NumPy runs the host's proximal loop
    max_gram_bytes: float = 400e6  # for all folds; as much as X takes is always allowed
    max_gram_aspect: float = 1.25  # columns for each row

    # Chunks of lambdas
    chunk_size: int = 10
    wide_chunk_size: int = 25  # where calls cost more than arithmetic
    max_chunk_span: float = 10.0  # the largest lambda over the smallest, where they share a model
    continuation_ratio: float = 4.0  # the largest fall in lambda on wide data, at least
    continuation_tol: float = 1e-3

    # Working sets
    tiny_size: int = 32  # up to here squared loss has wide chunks
    small_size: int = 128  # up to here the working set is all columns
    candidate_ratio: float = 0.9  # of the predicted gradient to the penalty, to join a new chunk
    violator_ratio: float = 0.97  # of the gradient to the penalty, to join the current chunk
    fixed_margin: float = 0.3  # from 0 or a bound, in typical changes, to be eliminated
    max_hessian_size: int = 4096
    max_hessian_aspect: int = 4  # columns of a working set for each row, before it is matrix-free
    max_sparse_hessian_size: int = 1024
    min_pooled_size: int = 100  # from here the folds of tall data share a Hessian

    # Proximal Newton
    max_newton_steps: int = 12  # for one Hessian
    max_proximal_steps: int = 200  # for one Newton step
    first_reduction: float = 1e-2  # of the violation that a Newton step aims for, at most
    exact_model_reduction: float = 1e-6
    anderson_depth: int = 4
    min_float32_rows: int = 256
    float32_margin: float = 30.0  # the loss is evaluated in float32 above this many tolerances
    # Douglas-Rachford shifts for a column that keeps its sign, may change it, or is likely 0.
    shifts: tuple[float, float, float] = (0.03, 0.25, 0.6)

    # Fallbacks, by the number of iterations without progress on a chunk
    float64_failure_count: int = 3
    max_failure_count: int = 10
    max_exact_size: int = 4096

    # `solve` uses the active-set method alone up to this many fits, columns and operations.
    tiny_fit_count: int = 128
    tiny_column_count: int = 48
    tiny_operation_count: float = 1e8
    max_traced_batch_size: int = 64  # on a CPU

    # Called with the name of each method that is chosen.
    record_method: Callable[[str], object] | None = field(default=None, compare=False)

    def report_method(self, method: str) -> None:
        """Report that `method` was chosen."""
        if self.record_method is not None:
            self.record_method(method)


_config = ContextVar("solver_config", default=SolverConfig())  # noqa: B039 (it is frozen)


def get_solver_config() -> SolverConfig:
    """Return the configuration of the calling context."""
    return _config.get()


@contextmanager
def use_solver_config(config: SolverConfig) -> Iterator[None]:
    """Make the fits that start in this context use `config`."""
    token = _config.set(config)
    try:
        yield
    finally:
        _config.reset(token)
