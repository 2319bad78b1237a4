"""Communication between the processes of `jax.distributed`, each of which has some rows.

The processes exchange all per-row values except X, and then execute the same steps.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
lazy from jax.experimental.multihost_utils import process_allgather

lazy from jaxreg.runtime.messages import decode_message, encode_message

MIN_MESSAGE_BYTES = 2**12
EXCERPT_LENGTH = 100
EXCERPT_CONTEXT_LENGTH = 40


def spans_processes(devices: Sequence[jax.Device]) -> bool:
    """Return whether any of `devices` belongs to another process."""
    return any(device.process_index != device.client.process_index() for device in devices)


def _gather_bytes(message: bytes) -> list[bytes]:
    # The length is sent as bytes, because JAX truncates an int64 unless x64 is enabled.
    encoded_length = np.frombuffer(len(message).to_bytes(8), np.uint8)
    lengths = [int.from_bytes(row.tobytes()) for row in process_allgather(encoded_length)]
    # Padding to a power of two limits the number of compiled collectives.
    capacity = max(1 << (max(lengths) - 1).bit_length(), MIN_MESSAGE_BYTES)
    rows = process_allgather(np.frombuffer(message.ljust(capacity, b"\0"), np.uint8))
    return [row[:length].tobytes() for row, length in zip(rows, lengths, strict=True)]


def gather_from_processes(subject: str, compute_value: Callable[[], Any]) -> list:
    """Return every process's `compute_value()`. If one raises, all do, so that none blocks."""
    local_error = None
    try:
        encoded = encode_message({"subject": subject, "value": compute_value()})
    except Exception as error:
        local_error = error
        encoded = encode_message({"subject": subject, "error": str(error)})
    messages = [decode_message(content) for content in _gather_bytes(encoded)]
    if local_error is not None:
        raise local_error
    for process_index, message in enumerate(messages):
        if "error" in message:
            raise ValueError(f"Process {process_index} failed: {message['error']}")
        if message["subject"] != subject:
            raise ValueError(
                f"The processes disagree: this one is at {subject}, and process {process_index} at "
                f"{message['subject']}. All must make the same call."
            )
    return [message["value"] for message in messages]


def _format_setting(value: Any) -> str:
    with np.printoptions(threshold=sys.maxsize, floatmode="unique"):
        return repr(value.to_dict() if hasattr(value, "to_dict") else value)


def _find_first_difference(first: str, second: str) -> int:
    length = min(len(first), len(second))
    return next((index for index in range(length) if first[index] != second[index]), length)


def check_processes_agree(settings: dict[str, Any]) -> None:
    """Raise ValueError in every process unless all have the same `settings`."""
    first, *others = gather_from_processes(
        "the settings", lambda: {name: _format_setting(value) for name, value in settings.items()}
    )
    for process_index, other in enumerate(others, 1):
        for name in first | other:
            if first.get(name) == other.get(name):
                continue
            texts = [first.get(name, "none"), other.get(name, "none")]
            start = max(_find_first_difference(*texts) - EXCERPT_CONTEXT_LENGTH, 0)
            first_excerpt, other_excerpt = (
                ("..." if start else "") + text[start : start + EXCERPT_LENGTH] for text in texts
            )
            raise ValueError(
                f"The processes disagree on {name}: process 0 has {first_excerpt}, and process "
                f"{process_index} has {other_excerpt}."
            )


@dataclass(frozen=True)
class DistributedArray:
    """A matrix whose rows are the concatenation of every process's `local` rows."""

    local: np.ndarray
    row_counts: tuple[int, ...]  # one for each process

    @property
    def shape(self) -> tuple[int, int]:
        """The shape (n, p) of the whole matrix."""
        return sum(self.row_counts), self.local.shape[1]

    @property
    def size(self) -> int:
        """The number of elements of the whole matrix."""
        return self.shape[0] * self.shape[1]

    @property
    def local_rows(self) -> slice:
        """The rows that this process holds."""
        start = sum(self.row_counts[: jax.process_index()])
        return slice(start, start + len(self.local))

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        """Return the given `rows`, in ascending order. Every process must request the same."""
        local_rows = self.local_rows
        indices = rows[(local_rows.start <= rows) & (rows < local_rows.stop)] - local_rows.start
        parts = gather_from_processes("a sample of the rows", lambda: self.local[indices])
        return np.concatenate(parts)
