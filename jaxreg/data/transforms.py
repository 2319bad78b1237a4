"""formulaic's stateful transforms: fit their state, validate a saved state, and apply it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
lazy from formulaic.transforms import TRANSFORMS

MAX_BASIS_COLUMNS = 200

_SPLINE_KEYS = ("lower_bound", "upper_bound", "knots")
STATE_KEYS: dict[str, tuple[str, ...]] = {
    "bs": _SPLINE_KEYS,
    **dict.fromkeys(("cc", "cr", "cs"), (*_SPLINE_KEYS, "constraints", "cyclic")),
    **dict.fromkeys(("center", "scale", "standardize"), ("ddof", "center", "scale")),
    "poly": ("alpha", "norms2"),
}


class TransformCall(NamedTuple):
    """A call of a stateful transform, with the source text of each argument after the data."""

    name: str
    positional: list[str]
    keywords: Mapping[str, str]

    def find_missing_keys(self, state: Mapping[str, Any]) -> list[str]:
        """Return the entries that `state` lacks. formulaic would refit them on the new rows."""
        if self.name == "poly" and self.keywords.get("raw", "False") not in ("False", "0", "None"):
            return []
        centering = self.positional[0] if self.positional else self.keywords.get("center")
        scaling = self.keywords.get("scale", self.keywords.get("rescale"))
        is_nullable = {
            "center": centering == "False",
            "scale": scaling == "False" or self.name == "center",
            "constraints": self.keywords.get("constraints", "None") == "None",
        }
        return [
            key
            for key in STATE_KEYS[self.name]
            if key not in state or (state[key] in (None, []) and not is_nullable.get(key))
        ]


def _to_builtin(value: Any) -> Any:
    """Return a state entry as lists and numbers. `poly` keys its entries by degree, unsorted."""
    if isinstance(value, dict):
        value = [value[degree] for degree in sorted(value)]
    return np.asarray(value).tolist()


def _correct_knots(state: dict, values: np.ndarray, degree: int, is_explicit: bool) -> None:
    """Sort the interior knots of a B-spline, and keep them strictly between its bounds.

    A knot on a bound makes the outermost interval empty, so the basis is discontinuous there.
    """
    lower, upper, knots = (state[key] for key in _SPLINE_KEYS)
    if lower > upper:
        raise ValueError(f"lower_bound={lower:g} exceeds upper_bound={upper:g}.")
    interior = np.sort(knots[degree + 1 : -degree - 1])
    if len(invalid := interior[(interior <= lower) | (interior >= upper)]):
        if is_explicit:
            raise ValueError(
                f"knots must be strictly between the bounds {lower:g} and {upper:g}; got "
                f"{invalid[0]:g}. Remove that knot, or set lower_bound and upper_bound."
            )
        distinct = np.unique(np.clip(np.append(values, [lower, upper]), lower, upper))
        interior = np.quantile(distinct, np.linspace(0, 1, len(interior) + 2)[1:-1])
    knots[degree + 1 : -degree - 1] = interior.tolist()


def _fit_state(name: str, values: np.ndarray, args: tuple, options: dict[str, Any]) -> dict:
    if name == "poly" and not options.get("raw"):
        degree = args[0] if args else options.get("degree", 1)
        if (distinct_count := len(np.unique(values))) <= degree:
            raise ValueError(
                f"degree={degree} must be less than the number of distinct values, which is "
                f"{distinct_count}."
            )
    state: dict = {}
    TRANSFORMS[name](values, *args, **options, _state=state)
    if name == "bs":
        _correct_knots(state, values, options.get("degree", 3), options.get("knots") is not None)
    return {key: _to_builtin(value) for key, value in state.items()} or {"raw": True}


def apply_transform(
    name: str, state: dict, values: np.ndarray, args: tuple, options: dict[str, Any]
) -> np.ndarray:
    """Apply the transform `name` to `values`. An empty `state` is first fitted, in place."""
    sizes = [options.get("df"), options.get("degree"), *args]
    sizes += [len(knots) for knots in (options.get("knots"), state.get("knots")) if knots]
    if len(args) > 1 or any(size and size > MAX_BASIS_COLUMNS for size in sizes):
        raise ValueError(
            f"{name}() takes one argument after the column and keywords for the rest, and makes "
            f"at most {MAX_BASIS_COLUMNS} columns"
        )
    if name == "bs":  # by default it would refuse to predict beyond the training range
        options = {"extrapolation": "extend"} | options
    if not state:
        state.update(_fit_state(name, values, args, options))
    arrays = {
        key: np.array(item) if isinstance(item, list) else item for key, item in state.items()
    }
    result = TRANSFORMS[name](values, *args, **options, _state=arrays)
    result = getattr(result, "__wrapped__", result)
    return np.column_stack(list(result.values())) if isinstance(result, dict) else result
