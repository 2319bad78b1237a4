"""Write and read results. docs/results.md describes the file."""

import json
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxreg.models.records import read_schema, require, schema_record, typed
from jaxreg.models.schema import Schema
from jaxreg.runtime.files import write_atomically

FORMAT, VERSION = "jaxreg", 1
_DTYPES = {"float": ("float64", "float32"), "int": ("int64",), "bool": ("bool",)}
_TYPES: dict[str, tuple[type, dict[str, str]]] = {}


def stored[Class: type](**layout: str) -> Callable[[Class], Class]:
    """Declare how each field of a result, other than its schema, is saved.

    An array is its kind and its axes, as in "float TLCp", where T (targets) and C (classes) may not
    apply. A nested result is its type, after "each" for a tuple, or after "target" for one for each
    target. Text is "text", or "texts" for a tuple. After "optional", a field may be None or absent.
    """

    def register(result_type: Class) -> Class:
        _TYPES[result_type.__name__] = result_type, layout
        return result_type

    return register


def _record(value: Any) -> Any:
    if type(value).__name__ in _TYPES:
        return {name: _record(getattr(value, name)) for name in _TYPES[type(value).__name__][1]}
    if isinstance(value, tuple):
        return list(map(_record, value))
    if isinstance(value, str | None):
        return value
    array = np.asarray(value)
    values = array.ravel().tolist()
    for place in np.flatnonzero(~np.isfinite(array)):
        values[place] = str(values[place])  # JSON has no NaN or infinity
    dtype = "int64" if array.dtype.kind == "i" else array.dtype.name
    return {"dtype": dtype, "shape": list(array.shape), "values": values}


def _read_array(record: dict, kind: str, axes: str, sizes: dict[str, int], name: str) -> Any:
    require(record["dtype"] in _DTYPES[kind], f"{name} has the wrong type")
    values = np.array(typed(record["values"], list, name), record["dtype"])
    shape = typed(record["shape"], list, name)
    axes = "".join(axis for axis in axes if axis not in "TC" or axis in sizes)
    expected = [sizes.setdefault(axis, size) for axis, size in zip(axes, shape, strict=False)]
    fitting = (
        shape == expected
        and len(shape) == len(axes)
        and all(size > 0 or axis == "p" for axis, size in zip(axes, shape, strict=False))
    )
    require(fitting and values.shape == (np.prod(shape),), f"{name} has the wrong shape")
    require(name not in ("coef", "intercept") or np.isfinite(values).all(), f"{name} is not finite")
    return values.reshape(shape) if shape else values.item()


def _sizes(schema: Schema) -> dict[str, int]:
    targets = {} if schema.target_names is None else {"T": len(schema.target_names)}
    classes = {"C": schema.family.n_classes} if schema.family.is_multiclass else {}
    return {"p": len(schema.feature_names), **targets, **classes}


def _has_schema(type_name: str) -> bool:
    """Tell a result from a part of one."""
    return type_name in _TYPES and hasattr(_TYPES[type_name][0], "feature_names")


def _read(type_name: str, record: dict, schema: Schema, sizes: dict[str, int]) -> Any:
    """Check and rebuild a result. `sizes` holds the lengths of the axes that are known so far."""
    result_type, layout = _TYPES[type_name]
    values: dict[str, Any] = {"schema": schema} if _has_schema(type_name) else {}
    for name, form in layout.items():
        part: Any = record.get(name) if form.startswith("optional ") else record[name]
        kind, _, detail = form.removeprefix("optional ").partition(" ")
        if part is None and form.startswith("optional "):
            value = None
        elif kind == "texts":
            value = tuple(typed(each, str, name) for each in typed(part, list, name))
        elif kind in _TYPES:
            value = _read(kind, part, schema, sizes)
        elif kind in ("each", "target"):
            own = replace(schema, target_names=None)
            value = tuple(_read(detail, each, own, _sizes(own)) for each in typed(part, list, name))
            require(kind == "each" or len(value) == sizes.get("T", 0), "a target is missing")
        elif kind == "text":
            value = typed(part, str, name)
        elif kind == "ratio":  # one for all targets, or one each
            value = _read_array(part, "float", "T" * len(part["shape"]), sizes, name)
        elif kind == "index":
            value = _read_array(part, "int", detail, sizes, name)
            require(0 <= np.min(value) <= np.max(value) < sizes["L"], f"{name} is out of range")
        else:
            value = _read_array(part, kind, detail, sizes, name)
        values[name] = value
    return result_type(**values)


def _from_document(document: dict) -> Any:
    """Check and rebuild what a file holds. Any fault is a `ValueError` that says what it is."""
    try:
        require(_has_schema(document["type"]), f"the type {document['type']!r} is unknown")
        schema = read_schema(document["schema"])
        return _read(document["type"], document["result"], schema, _sizes(schema))
    except KeyError as error:
        raise ValueError(f"the entry {error} is missing") from error
    except (TypeError, OverflowError) as error:
        raise ValueError(f"an entry has the wrong type ({error})") from error


def save(result: Any, file: str | os.PathLike) -> None:
    """Write a result, if it can be read back."""
    try:
        head = {"format": FORMAT, "version": VERSION, "type": type(result).__name__}
        document = head | {"schema": schema_record(result.schema), "result": _record(result)}
        text = json.dumps(document, allow_nan=False, separators=(",", ":"))
        _from_document(document)
    except ValueError as error:
        raise ValueError(f"This result cannot be saved: {error}.") from error
    write_atomically(file, text.encode())


def read_result(file: str | os.PathLike) -> Any:
    """Read and check what `save` wrote."""
    name = repr(os.fspath(file))
    try:
        document = json.loads(Path(file).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{name} is cut short, or is not a jaxreg JSON file: {error}.") from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{name} is JSON, but not a saved jaxreg result.")
    if (version := document.get("version")) != VERSION:
        if isinstance(version, int) and version > VERSION:
            raise ValueError(
                f"{name} has format version {version}, which is newer than this jaxreg's "
                f"{VERSION}. Upgrade jaxreg to open it."
            )
        raise ValueError(f"{name} is damaged: its format version is {version!r}.")
    try:
        return _from_document(document)
    except ValueError as error:
        raise ValueError(f"{name} is damaged: {str(error).rstrip('.')}.") from error
