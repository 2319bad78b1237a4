"""Join the rows that several processes bring into one data set, except for X itself."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
lazy import pandas

from jaxreg.data.reader import RowReader
from jaxreg.data.resources import read_devices
from jaxreg.data.sources import Sources
from jaxreg.data.values import as_real, is_pandas
from jaxreg.families.base import Family
from jaxreg.matrices.base import is_sparse
from jaxreg.matrices.streamed import OutOfCoreArray
from jaxreg.runtime.hosts import (
    DistributedArray,
    check_processes_agree,
    gather_from_processes,
    spans_processes,
)

_OWN_OPTIONS = ("devices", "memory_limit", "progress")
_PER_ROW = ("weights", "offset", "groups")


def agree_on_call(options: Mapping[str, Any], **settings: Any) -> None:
    """Compare a call's settings with any other processes', so that all then fail or pass alike."""
    if spans_processes(read_devices(options.get("devices"))):
        shared = {k: v for k, v in {**options, **settings}.items() if k not in _OWN_OPTIONS}
        given = {f"whether there is {k}=": shared.pop(k, None) is not None for k in _PER_ROW}
        if isinstance(family := shared.get("family"), Family):  # its functions have addresses
            shared["family"] = family.name, family.parameters
        check_processes_agree(shared | given)


class _Gathering(RowReader):
    """Reads each process's own part of an argument, and returns all the parts."""

    def __init__(self, local: RowReader, labels: np.ndarray, n_given: int) -> None:
        super().__init__(None, n_given, False)
        self._local, self._labels = local, labels

    @property
    def n(self) -> int:
        """The number of rows that all processes keep."""
        return len(self._labels)

    def row_labels(self) -> np.ndarray:
        """Return the positions among the rows that all processes were given."""
        return self._labels

    def given(self, values: Any, what: str) -> Any:
        """Return all processes' rows of a matrix. Each has dropped its own already."""
        parts = gather_from_processes(
            what, lambda: as_real(self._local.keep(self._local.given(values, what)), what)
        )
        matrix = np.concatenate(parts)
        return pandas.DataFrame(matrix, columns=values.columns) if is_pandas(values) else matrix

    def numbers(self, values: Any, what: str, hint: str = "") -> np.ndarray:
        """Return one finite float for each row of all processes."""
        return np.concatenate(
            gather_from_processes(what, lambda: self._local.numbers(values, what, hint))
        )

    def labels(self, values: Any, what: str) -> tuple[np.ndarray, np.ndarray]:
        """Return all processes' distinct labels in sorted order, and each row's position."""
        parts = gather_from_processes(what, lambda: self._local.labels(values, what))
        labels = np.unique(np.concatenate([own for own, _ in parts]))
        return labels, np.concatenate([np.searchsorted(labels, own)[codes] for own, codes in parts])


def gather_sources(read: Callable[[], Sources]) -> Sources:
    """Have every process `read` its own rows, and check that they mean the same columns."""
    found: list[Sources] = []

    def describe() -> tuple:
        found.append(sources := read())
        if is_sparse(sources.design.values) or isinstance(sources.design.values, OutOfCoreArray):
            raise ValueError("With several processes, X must be dense and fit in their memory.")
        reader = sources.reader
        return reader.keep(np.arange(reader.n_given)), reader.n_given, sources.design.extents

    kept, given, extents = zip(*gather_from_processes("reading X", describe), strict=True)
    (sources,), firsts = found, np.cumsum([0, *given])
    design, y = sources.design, sources.y
    check_processes_agree(
        {
            "the columns (list a category's levels with C(x, levels=...))": design.names,
            "the frozen transforms": design.coding,
            "the targets": (np.shape(y)[1:], list(getattr(y, "columns", ()))),
        }
    )
    values = DistributedArray(np.asarray(design.values), tuple(map(len, kept)))
    labels = np.concatenate([first + own for first, own in zip(firsts, kept, strict=False)])
    reader = _Gathering(sources.reader, labels, sum(given))
    y_reader = _Gathering(sources.y_reader, labels, sum(given))
    design = replace(design, values=values, extents=np.max(extents, axis=0))
    return sources._replace(design=design, reader=reader, y_reader=y_reader)
