"""A schema as plain JSON values, and back. Nothing that is read is trusted or run."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxreg.data.coding import Coding, Factor, Part, Source, Term
from jaxreg.data.expressions import Expression
from jaxreg.families.registry import FAMILIES, is_registered
from jaxreg.models.schema import Schema

_LABELS = str | int | float
_PLAIN = {
    "named": bool,
    "has_offset": bool,
    "offset_column": str | None,
    "response_name": str | None,
    "n_rows": int,
    "n_dropped": int,
}


def require(condition: Any, fault: str) -> None:
    """Raise `ValueError` with `fault` unless the condition holds."""
    if not condition:
        raise ValueError(fault)


def typed(value: Any, kind: Any, what: str) -> Any:
    """Return `value` if it is of `kind`."""
    require(isinstance(value, kind), f"{what} has the wrong type")
    return value


def _list_of(values: Any, kind: Any, what: str) -> list:
    return [typed(value, kind, what) for value in typed(values, list, what)]


def _coding_record(coding: Coding) -> dict:
    factors = [
        {
            "text": f.source.text,
            "is_column": f.source.is_column,
            "states": f.states,
            "levels": f.levels,
            "width": f.width,
            "strict_logic": f.strict_logic,
        }
        for f in coding.factors
    ]
    terms = [
        {"name": name, "parts": [part._asdict() for part in parts]} for name, parts in coding.terms
    ]
    return {"formula": coding.formula, "factors": factors, "terms": terms}


def _plain_labels(classes: np.ndarray) -> list:
    labels = [label.item() if hasattr(label, "item") else label for label in classes]
    for label in labels:
        plain = isinstance(label, _LABELS) and classes.dtype.kind not in "mM"
        require(plain, f"its class {label!r} is not text, a number or a boolean")
    return labels


def schema_record(schema: Schema) -> dict:
    """Return what is saved of a schema."""
    family = schema.family
    require(
        is_registered(family),
        "its family is a function of your own, and a saved file holds no code",
    )
    classes = positive = None
    if schema.classes is not None:
        classes = _plain_labels(schema.classes)
        positive = None if family.is_multiclass else classes[classes.index(schema.positive_class)]
    return {
        "family": family.name,
        "feature_names": schema.feature_names,
        "target_names": schema.target_names,
        "classes": classes,
        "positive_class": positive,
        "chosen": schema.chosen,
        "coding": schema.coding and _coding_record(schema.coding),
        **{name: getattr(schema, name) for name in _PLAIN},
    }


def _read_factor(record: dict) -> Factor:
    text = typed(record["text"], str, "a factor")
    source = Source(text, typed(record["is_column"], bool, "a factor"))
    states, levels = _list_of(record["states"], dict, "a state"), record["levels"]
    calls = [] if source.is_column else Expression(source.text).transform_calls
    require(len(states) == len(calls), f"{source.text} has the wrong number of states")
    for call, state in zip(calls, states, strict=True):
        missing_keys = call.find_missing_keys(state)
        require(not missing_keys, f"the state of {text} lacks {', '.join(missing_keys)}")
        parts = [part for part in state.values() if part is not None]
        finite = all(np.isfinite(np.array(part, float)).all() for part in parts)
        require(parts and finite, f"the state of {text} is not numbers")
    width = typed(record["width"], int, "a width")
    distinct = width if levels is None else len(set(_list_of(levels, _LABELS, "a level")))
    require(0 < width == distinct == len(levels or range(width)), f"{text} has the wrong width")
    strict_logic = typed(record.get("strict_logic", False), bool, "strict_logic")
    return Factor(source, states, levels, width, strict_logic)


def _read_part(record: dict, factors: list[Factor]) -> Part:
    number, contrast = typed(record["factor"], int, "a part"), record["contrast"]
    require(0 <= number < len(factors), "a term uses a factor that is not there")
    if contrast is not None:
        matrix = np.array(contrast, float)
        suits = matrix.ndim == 2 and len(matrix) == len(factors[number].levels or [])
        require(suits and np.isfinite(matrix).all(), "a contrast does not suit its levels")
        contrast = matrix.tolist()
    return Part(number, contrast)


def _read_term(record: dict, factors: list[Factor]) -> Term:
    name = typed(record["name"], str, "a term")
    return Term(name, [_read_part(part, factors) for part in record["parts"]])


def _read_coding(record: dict, p: int) -> Coding:
    factors = [_read_factor(each) for each in _list_of(record["factors"], dict, "a factor")]
    terms = [_read_term(each, factors) for each in _list_of(record["terms"], dict, "a term")]
    coding = Coding(typed(record["formula"], str | None, "the formula"), factors, terms)
    fitting = all(term.parts for term in terms) and sum(coding.widths()) == p
    require(fitting, "the terms do not make the columns")
    return coding


def read_schema(record: dict) -> Schema:
    """Check and rebuild a schema."""
    require(record["family"] in FAMILIES, f"the family {record['family']!r} is unknown")
    family, names = FAMILIES[record["family"]], _list_of(record["feature_names"], str, "a name")
    classes, positive, targets = record["classes"], record["positive_class"], record["target_names"]
    require((classes is not None) == family.has_classes, "the classes do not suit the family")
    if classes is not None:
        count = len(set(_list_of(classes, _LABELS, "a class")))
        require(count == len(classes) >= 2, "there must be two classes or more, all different")
        two = count == 2 and positive in classes
        require(two or family.is_multiclass, "there must be two classes, one of them positive")
        family = replace(family, n_classes=count * family.is_multiclass)
        classes = np.array(classes, object if isinstance(classes[0], str) else None)
    if (chosen := record.get("chosen")) is not None:
        require(sum(_list_of(chosen, bool, "chosen")) == len(names), "the chosen columns differ")
    return Schema(
        chosen=chosen,
        family=family,
        feature_names=names,
        target_names=None if targets is None else _list_of(targets, str, "a name"),
        classes=classes,
        positive_class=positive,
        coding=None if record["coding"] is None else _read_coding(record["coding"], len(names)),
        **{name: typed(record[name], kind, name) for name, kind in _PLAIN.items()},
    )
