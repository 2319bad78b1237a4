"""Which of a sheet's columns the options and the formula ask for."""

from collections.abc import Sequence
from typing import NamedTuple

lazy import formulaic
lazy from formulaic.parser import DefaultFormulaParser
lazy from formulaic.parser.algos import tokenize

import jaxreg
from jaxreg.cli.messages import nearest, quoted, some
from jaxreg.cli.reading.sheet import Sheet, tidy
from jaxreg.cli.settings import Question


class Roles(NamedTuple):
    """Columns, by their names in the sheet."""

    needed: set[str]  # the user named these, so they are never left out
    offered: set[str]  # predictors, unless they are of no use
    dropped: list[str]
    idle: list[str]  # not in a formula's terms
    categories: set[str]
    target: str | None  # None if a formula transforms it
    per_row: dict[str, str]  # the columns of weights and the like, by the library's keyword


def _as_in_sheet(sheet: Sheet, name: str) -> str:
    return name if sheet.names.count(name) > 1 else sheet.names[sheet.find([name])[name]]


def _listed(sheet: Sheet, options: Sequence[str] | None) -> list[str]:
    """Return the columns in options of the form A,B. A name may itself hold a comma."""
    parts = ([each] if tidy(each) in sheet.names else each.split(",") for each in options or ())
    return [_as_in_sheet(sheet, name.strip()) for part in parts for name in part if name.strip()]


def _formula_columns(formula: str, names: list[str]) -> tuple[set[str], set[str], str | None]:
    """Return the columns that the terms name, those that the dot adds, and a bare target."""
    try:
        tokens = list(tokenize(formula))
        DefaultFormulaParser().get_ast(formula)
    except (formulaic.errors.FormulaicError, SyntaxError) as error:
        cause = str(error).partition("\n")[0]
        raise ValueError(
            f"The formula cannot be read: {cause} A name with spaces or signs needs `backticks`."
        ) from error
    words = [token.token for token in tokens]
    for name in (token.token for token in tokens if token.kind is token.Kind.NAME):
        if name != "." and name not in names:
            hint = nearest(name, names, "names")
            raise ValueError(f"The file has no column {quoted(name)}. {hint}")
    left = words[: words.index("~")] if "~" in words else []
    if "+" in left:
        raise ValueError("The formula has several responses. Fit one at a time.")
    named = set(jaxreg.find_formula_columns(formula, names, expand_dot=False))
    behind_dot = set(jaxreg.find_formula_columns(formula, names)) - named
    return named, behind_dot, left[0] if len(left) == 1 and left[0] in names else None


def assign_roles(sheet: Sheet, question: Question) -> Roles:
    """Find every column that the `question` names."""
    names, dropped = list(filter(None, sheet.names)), _listed(sheet, question.drop)
    options = {"weights": question.weights, "offset": question.offset, "groups": question.groups}
    per_row = {key: _as_in_sheet(sheet, name) for key, name in options.items() if name is not None}
    target: str | None
    if question.formula is None:
        target = _as_in_sheet(sheet, question.target or "")
        needed, offered = {target}, set(names)
    else:
        needed, offered, target = _formula_columns(question.formula, names)
    needed.update(per_row.values())
    if both := needed.intersection(dropped):
        raise ValueError(f"--drop names {some(sorted(both))}, which the model needs.")
    categories = {*_listed(sheet, question.categorical), *sheet.categories}
    categories.update([per_row["groups"]] if "groups" in per_row else [])
    idle = [name for name in names if name not in needed and name not in offered]
    offered -= {*needed, *dropped}
    return Roles(needed, offered, dropped, idle, categories, target, per_row)
