"""What the everyday functions share: their options, running the engine, and its results."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypedDict

import jax
import numpy as np
from numpy.typing import DTypeLike

from jaxreg.data.dataset import Dataset, make_dataset, read_bounds
from jaxreg.data.freezing import Recipe
from jaxreg.data.gathering import gather_sources
from jaxreg.data.resources import read_devices, read_memory_limit, streamed_if_large
from jaxreg.data.sources import read_sources
from jaxreg.data.values import flag, is_integer, scalar
from jaxreg.drivers.driver import PathResult
from jaxreg.drivers.prepared_data import PreparedData, prepare_data
from jaxreg.drivers.resampling import SelectionFrequencies
from jaxreg.drivers.task import Split, Task
from jaxreg.drivers.transfer import is_worth_accelerating
from jaxreg.errors import ConvergenceWarning, listing
from jaxreg.families.base import Family
from jaxreg.matrices.base import is_sparse
from jaxreg.matrices.streamed import OutOfCoreArray
from jaxreg.models.convergence import describe_unconverged
from jaxreg.models.progress import Progress
from jaxreg.models.results import Path
from jaxreg.models.schema import Schema
from jaxreg.runtime.devices import get_host_device
from jaxreg.runtime.forking import check_not_forked
from jaxreg.runtime.hosts import check_processes_agree, spans_processes
from jaxreg.runtime.memory import is_too_large
from jaxreg.runtime.workers import Workers, start_workers
from jaxreg.solvers.config import MAX_ITER


class Options(TypedDict, total=False):
    """The keywords that the everyday functions share. `fit` documents them."""

    family: str | Family
    positive_class: Any
    weights: Any
    offset: Any
    penalty_factor: Any
    lower: Any
    upper: Any
    standardize: bool
    fit_intercept: bool
    missing: str
    max_iter: int
    dtype: DTypeLike
    devices: Any
    memory_limit: float | None
    progress: bool | None


def _read_dtype(given: DTypeLike) -> np.dtype:
    with suppress(TypeError):
        if (dtype := np.dtype(given)) in (np.float32, np.float64):
            return dtype
    raise ValueError(f"dtype must be float32 or float64, not {given!r}.")


def _schema_of(data: Dataset, response_name: str | None) -> Schema:
    return Schema(
        family=data.family,
        feature_names=data.design.names,
        named=data.design.named,
        classes=data.classes,
        positive_class=data.positive_class,
        has_offset=data.offset is not None,
        offset_column=data.offset_column,
        target_names=data.target_names,
        coding=data.design.coding,
        response_name=response_name,
        n_rows=data.reader.n,
        n_dropped=data.reader.n_given - data.reader.n,
    )


class Job:
    """One call's checked data and settings."""

    def __init__(
        self,
        X: Any,
        y: Any,
        tol: float,
        groups: Any = None,
        baselines: bool = False,
        /,
        family: str | Family = "gaussian",
        positive_class: Any = None,
        weights: Any = None,
        offset: Any = None,
        penalty_factor: Any = None,
        lower: Any = None,
        upper: Any = None,
        standardize: bool = True,
        fit_intercept: bool = True,
        missing: str = "raise",
        max_iter: int = MAX_ITER,
        dtype: DTypeLike = "float64",
        devices: Any = None,
        memory_limit: float | None = None,
        progress: bool | None = None,
        **unknown: Any,
    ) -> None:
        if unknown:
            raise TypeError(
                f"Unknown keyword {listing(list(unknown))}; help(jaxreg.fit) lists them."
            )
        if not is_integer(max_iter) or max_iter < 1:
            raise ValueError(f"max_iter must be a positive integer, not {max_iter!r}.")
        self.dtype = _read_dtype(dtype)
        self._show_progress = progress
        standardize, tol = flag(standardize, "standardize"), scalar(tol, "tol", 0)
        per_row = {"weights": weights, "offset": offset, "groups": groups}
        recipe = Recipe(flag(fit_intercept, "fit_intercept"), baselines)
        check_not_forked()
        self._devices = read_devices(devices)
        limit, several = read_memory_limit(memory_limit, self._devices), len(self._devices) > 1
        X = X if baselines else streamed_if_large(X, limit, self._devices)
        read = partial(read_sources, X, y, per_row, recipe, missing)
        # X goes to its device at once, unless it is yet to be cut up.
        on_host = several or (memory_limit is not None and not isinstance(X, jax.Array))
        with jax.default_device("cpu" if on_host else self._devices[0]):
            sources = gather_sources(read) if spans_processes(self._devices) else read()
            data = make_dataset(
                sources,
                family,
                positive_class=positive_class,
                weights=weights,
                offset=offset,
                penalty_factor=penalty_factor,
            )
        self.data = data
        self.task = Task(
            X=data.design.values,
            extents=data.design.extents,
            names=data.design.names,
            y=data.y,
            saturated_loss=data.saturated_loss,
            weights=data.weights,
            offset=data.offset,
            penalty_factor=data.penalty_factor,
            family=data.family,
            standardize=standardize,
            fit_intercept=sources.intercept,
            tol=tol,
            max_iter=int(max_iter),
            bounds=read_bounds(lower, upper, data.design),
            memory_limit=limit,
        )
        if devices is None and not is_worth_accelerating(self.task.X, self.task.config):
            self._devices = (get_host_device(),)
            self.task = replace(
                self.task, memory_limit=read_memory_limit(memory_limit, self._devices)
            )
        if spans_processes(self._devices):
            check_processes_agree({"the family's loss": data.family.program_digest})
        self.schema = _schema_of(data, sources.response)

    @contextmanager
    def working(self, n_fits: int) -> Iterator[tuple[Workers, Progress]]:
        """Provide threads, and a bar that counts `n_fits` for each target."""
        progress = Progress(self._show_progress, n_fits * len(self.schema.target_names or [0]))
        with closing(progress), start_workers(self._devices, progress.advance) as workers:
            yield workers, progress

    @contextmanager
    def running(
        self, n_fits: int, n_lambdas: int = 1, row_bytes: float = 0, is_penalized: bool = True
    ) -> Iterator[tuple[PreparedData, Progress]]:
        """Like `working`, with the data on the devices.

        There has to be room for paths of `n_lambdas`, and for `row_bytes` more in each row.
        """
        with self.working(n_fits) as (workers, progress):
            prepare = partial(prepare_data, self.task, workers, n_lambdas, row_bytes, is_penalized)
            yield workers.run_job(prepare), progress

    def need_one_target(self, function: str) -> None:
        """Refuse a y with a target axis."""
        if self.schema.target_names is not None:
            raise ValueError(
                f"{function} takes one target, but y has the shape {self.data.y.shape}. "
                "Pass its columns one at a time."
            )

    def need_dense(self, function: str) -> None:
        """Refuse an X that is sparse, streamed or on several devices."""
        X = self.task.X
        if is_sparse(X):
            raise ValueError(
                f"{function} needs a dense X; if that fits in memory, pass X.toarray()."
            )
        if (
            isinstance(X, OutOfCoreArray)
            or len(self._devices) > 1
            or is_too_large(X, self.task.memory_limit)
        ):
            raise ValueError(
                f"{function} needs all of X in one device's memory, and not in a file."
            )

    def paths(self, sweeps: Sequence[PathResult], l1_ratios: Sequence[float]) -> list[Path]:
        """Return each target's fits on all rows."""
        schema = replace(self.schema, target_names=None)
        return [
            Path(
                schema=schema,
                coef=sweep.coef.astype(self.dtype, copy=False),
                intercept=sweep.intercept.astype(self.dtype, copy=False),
                lambdas=sweep.lambdas,
                l1_ratio=l1_ratio,
                converged=sweep.status.converged[0].copy(),
                kkt=sweep.status.kkt[0].copy(),
            )
            for sweep, l1_ratio in zip(sweeps, l1_ratios, strict=True)
        ]

    def warn_if_unconverged(
        self,
        sweeps: Mapping[float, Sequence[PathResult | SelectionFrequencies]],
        splits: Sequence[Split] = (),
    ) -> None:
        """Give one warning for all the fits that were not certified, at any l1 ratio or target."""
        if message := describe_unconverged(self.task, self.schema.target_names, sweeps, splits):
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
