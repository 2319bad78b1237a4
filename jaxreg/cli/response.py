"""What the target says about the family and the classes."""

import re
from typing import Any

import pandas as pd

from jaxreg.cli.messages import counted, nearest, quoted
from jaxreg.cli.reading.columns import FEW_LEVELS
from jaxreg.cli.reading.sheet import tidy
from jaxreg.cli.settings import Question

CLASS_FAMILIES = ("binomial", "multinomial")


def choose_family(question: Question, target: pd.Series | None) -> tuple[str, str]:
    """Return the family and the reason for it. A formula's transformed `target` is None."""
    if question.family is not None:
        return question.family, "as --family says"
    if target is None:
        left = (question.formula or "").partition("~")[0]
        if re.search(r"^\s*C\(|[<>]|[=!]=", left):
            return "binomial", "because the formula's left side gives classes"
        return "gaussian", "because the formula's left side gives numbers"
    name, is_numeric = quoted(target.name), target.dtype == float
    if (count := target.nunique()) < 2:
        raise ValueError(f"The target {name} has {counted(count, 'value')}; a model needs more.")
    if count == 2:
        return "binomial", f"because {name} has two values"
    if is_numeric:
        return "gaussian", f"because {name} holds numbers"
    if count > max(len(target) / 2, FEW_LEVELS):
        raise ValueError(
            f"The target {name} is text with {count:,} different values, such as "
            f"{quoted(target.dropna().iloc[0])}. It has to be numbers or classes."
        )
    return "multinomial", f"because {name} has {count} classes"


def find_class(typed: str, target: pd.Series | None) -> Any:
    """Return the label that was `typed`, in the type that the target has."""
    labels = [False, True] if target is None else target.dropna().unique().tolist()
    for spelling in (str, lambda text: tidy(text).casefold().removesuffix(".0")):
        for label in labels:
            if spelling(str(label)) == spelling(typed):
                return label
    if target is None:
        return typed
    raise ValueError(
        f"The target has no class {quoted(typed)}. {nearest(typed, labels, 'classes')}"
    )
