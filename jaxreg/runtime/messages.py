"""Encode values for other processes. Unlike pickle, decoding cannot execute code.

A message is one line of JSON, followed by its arrays in NumPy's .npy format.
"""

import datetime
import io
import json
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any
from uuid import UUID

import numpy as np

# Label types that `str` represents exactly. A datetime is a date, so it comes first.
_PARSERS: dict[type, Callable[[str], Any]] = {
    datetime.datetime: datetime.datetime.fromisoformat,
    datetime.date: datetime.date.fromisoformat,
    datetime.time: datetime.time.fromisoformat,
    Decimal: Decimal,
    Fraction: Fraction,
    UUID: UUID,
    complex: complex,
}
_PARSERS_BY_NAME = {label_type.__name__: parse for label_type, parse in _PARSERS.items()}


def encode_message(value: Any) -> bytes:
    """Encode arrays, numbers, strings and dates, and lists, tuples and dicts of them."""
    arrays = io.BytesIO()
    header = json.dumps(_encode_value(value, arrays))
    return b"\n".join([header.encode(), arrays.getbuffer()])


def decode_message(message: bytes) -> Any:
    """Invert `encode_message`."""
    stream = io.BytesIO(message)
    return _decode_value(json.loads(stream.readline()), stream)


def _encode_value(value: Any, arrays: io.BytesIO) -> Any:
    """Return a JSON scalar or `[tag, *fields]`, and append the arrays in `value` to `arrays`."""
    match value:
        case np.ma.MaskedArray():
            data = _encode_value(value.data, arrays)
            return ["masked", data, _encode_value(np.ma.getmaskarray(value), arrays)]
        case np.ndarray() if value.dtype.kind in "OT":
            return ["objects", value.shape, _encode_value(list(value.flat), arrays)]
        case np.ndarray() | np.generic():
            np.lib.format.write_array(arrays, np.asarray(value), allow_pickle=False)
            return ["array" if isinstance(value, np.ndarray) else "scalar"]
        case None | bool() | int() | float() | str():
            return value
        case bytes():
            return ["bytes", value.hex()]
        case list() | tuple():
            tag = "list" if isinstance(value, list) else "tuple"
            return [tag, *(_encode_value(item, arrays) for item in value)]
        case dict():
            return ["dict", *(_encode_value(item, arrays) for item in value.items())]
    for label_type in _PARSERS:
        if isinstance(value, label_type):
            return ["text", label_type.__name__, str(value)]
    if hasattr(value, "__array__"):
        return _encode_value(np.asarray(value), arrays)
    raise ValueError(
        f"A value of type {type(value).__name__} cannot be sent to other processes; got {value!r}. "
        "Convert it to a number or a string."
    )


def _decode_value(node: Any, arrays: io.BytesIO) -> Any:
    match node:
        case None | bool() | int() | float() | str():
            return node
        case ["masked", data, mask]:
            return np.ma.MaskedArray(_decode_value(data, arrays), _decode_value(mask, arrays))
        case ["objects", shape, items]:
            return np.fromiter(_decode_value(items, arrays), object).reshape(shape)
        case ["array"]:
            return np.lib.format.read_array(arrays, allow_pickle=False)
        case ["scalar"]:
            return np.lib.format.read_array(arrays, allow_pickle=False)[()]
        case ["bytes", digits]:
            return bytes.fromhex(digits)
        case ["list", *items]:
            return [_decode_value(item, arrays) for item in items]
        case ["tuple", *items]:
            return tuple(_decode_value(item, arrays) for item in items)
        case ["dict", *items]:
            return dict(_decode_value(item, arrays) for item in items)
        case ["text", type_name, text] if type_name in _PARSERS_BY_NAME:
            return _PARSERS_BY_NAME[type_name](text)
    raise ValueError(f"A message from another process has an unknown element: {node!r:.100}.")
