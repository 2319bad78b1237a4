"""Checks on single values and on one value per row."""

import numbers
import sys
from collections.abc import Collection
from typing import Any

import numpy as np
lazy import pandas


def is_pandas(value: Any) -> bool:
    """Tell a Series or DataFrame, without importing pandas for callers who do not use it."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.Series | pandas.DataFrame)


def is_integer(value: Any) -> bool:
    """Tell an integer from a float, a boolean or an array."""
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def as_real(values: Any, what: str) -> np.ndarray:
    """Return an array of real numbers, with NaN for missing ones and no copy if it is one."""
    if is_pandas(values) and values.ndim == 1 and values.dtype.name == "category":
        raise ValueError(f"{what} is categorical, but numbers are needed.")
    if values is None:
        raise ValueError(f"{what} is None, but numbers are needed.")
    if is_pandas(values) and values.ndim == 1 and values.dtype.kind in "biuf":
        return values.to_numpy(float, na_value=np.nan)
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(float), np.nan)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{what} is not a rectangular array of numbers.") from error
    if array.dtype.kind in "biuf" and array.dtype.itemsize <= 8:
        return array
    if array.dtype.kind == "O":
        array = np.where(pandas.isna(array), np.nan, array)
        others = (value for value in array.flat if not isinstance(value, numbers.Number | np.bool_))
        if (strange := next(others, None)) is not None:
            raise ValueError(f"{what} must be numeric, but it holds {strange!r}.")
    elif array.dtype.kind in "cmMSUT":
        raise ValueError(f"{what} must be numeric, but it holds values of type {array.dtype}.")
    try:
        return array.astype(float)
    except TypeError as error:
        raise ValueError(f"{what} must hold real numbers: {error}.") from error


def not_finite(what: str, value: float, row: int, index: Any = None) -> ValueError:
    """Describe the first NaN or infinity."""
    label = "" if index is None or str(index[row]) == str(row) else f" (index {index[row]})"
    found = "a missing value (NaN)" if np.isnan(value) else f"an infinite value ({value})"
    remedy = "Fill it in or drop the row."
    if what.startswith("The term"):
        remedy = "The transform is undefined there."
    elif np.isnan(value):
        remedy += ' A fit drops such rows itself with missing="drop".'
    return ValueError(f"{what} has {found} in row {row}{label}. {remedy}")


def flag(value: Any, what: str) -> bool:
    """Check a setting that is True or False."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{what} must be True or False, not {value!r}.")
    return bool(value)


def one_of(value: Any, what: str, choices: Collection[str]) -> str:
    """Check a setting that is one of some words."""
    if not isinstance(value, str) or value not in choices:
        *others, last = (f'"{choice}"' for choice in choices)
        raise ValueError(f"{what} must be {', '.join(others)} or {last}, not {value!r}.")
    return value


def count(value: Any, what: str, low: int, high: int) -> int:
    """Check one integer in [low, high]."""
    if not is_integer(value) or not low <= value <= high:
        raise ValueError(f"{what} must be an integer from {low} to {high:,}, not {value!r}.")
    return int(value)


def scalar(value: Any, what: str, low: float, high: float = np.inf) -> float:
    """Check one finite number in [low, high]."""
    array = as_real(value, what)
    if array.ndim:
        raise ValueError(f"{what} must be a single number, but its shape is {array.shape}.")
    return float(bounded(array, what, low, high))


def bounded(values: Any, what: str, low: float, high: float = np.inf) -> np.ndarray:
    """Check finite numbers in [low, high], and return a float copy."""
    array = as_real(values, what).astype(float)
    wrong = array[~(np.isfinite(array) & (low <= array) & (array <= high))]
    if wrong.size:
        span = "finite and not negative"
        if high <= 1 or high < wrong[0] < np.inf:
            span = f"between {low:g} and {high:g}"
        raise ValueError(f"{what} must be {span}, but got {wrong[0]:g}.")
    return array


def decode_labels(positive: np.ndarray, classes: np.ndarray, positive_class: Any) -> np.ndarray:
    """Turn True into the positive class, and False into the other of the two `classes`."""
    return classes[(positive == (classes[1] == positive_class)).astype(int)]
