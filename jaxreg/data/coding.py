"""The frozen recipe that turns a table into a matrix: terms, each a product of factors."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
lazy import pandas
lazy from formulaic.errors import FormulaicError

from jaxreg.data.columns import as_numbers, level_codes
from jaxreg.data.expansion import read_tokens
from jaxreg.data.expressions import Category, Expression
from jaxreg.data.tables import select
from jaxreg.data.values import not_finite


class Source(NamedTuple):
    """A column's name, or an expression over columns."""

    text: str
    is_column: bool

    @property
    def variables(self) -> list[str]:
        """The columns that it reads."""
        return [self.text] if self.is_column else Expression(self.text).variables

    @property
    def category_column(self) -> str | None:
        """The column whose own values would be its levels: as it stands, or inside C()."""
        return self.text if self.is_column else Expression(self.text).category_column


@dataclass(frozen=True)
class Factor:
    """A source, with all that was frozen when it was first read."""

    source: Source
    states: list[dict]  # of its stateful calls
    levels: list | None  # None for numbers
    width: int  # its levels, or its columns of numbers
    strict_logic: bool = True  # False in files of 0.1.0, where any nonzero operand of & is true


class Part(NamedTuple):
    """A factor as one term uses it."""

    factor: int
    contrast: list[list[float]] | None  # (levels, columns); None is a column for every level


class Term(NamedTuple):
    """All products of one column from each part. The first part's columns vary fastest."""

    name: str
    parts: list[Part]


def subject_of(source: Source) -> str:
    """Name a source at the start of a message."""
    return f"Column {source.text!r} of X" if source.is_column else f"The term {source.text}"


def columns_for(table: Any, sources: Sequence[Source]) -> dict[str, Any]:
    """Return the columns that `sources` read, by the names that they use."""
    names = list(dict.fromkeys(name for source in sources for name in source.variables))
    columns = (column for _, column in select(table, names).items())
    return dict(zip(names, columns, strict=True))


def evaluate_source(
    source: Source,
    columns: dict[str, Any],
    states: list[dict],
    index: Any,
    strict_logic: bool = True,
) -> tuple:
    """Return a source's values, as a Series or a matrix, and the `Category` if it is a C()."""
    if source.is_column:
        return columns[source.text], None
    expression = Expression(source.text)
    for name in expression.variables:
        if (missing := columns[name].isna().to_numpy()).any():
            raise not_finite(f"Column {name!r} of X", np.nan, int(missing.argmax()), index)
    states += [{} for _ in range(expression.n_states - len(states))]
    value = expression.evaluate(columns, states, strict_logic)
    category, value = (value, value.values) if isinstance(value, Category) else (None, value)
    is_per_row = hasattr(value, "dtype") and value.shape[:1] == (len(index),)
    if not is_per_row or value.ndim > (1 if category else 2):
        raise ValueError(f"{subject_of(source)} does not give one value for each row.")
    if value.ndim == 1 and not hasattr(value, "index"):
        value = pandas.Series(value, index)
    return value, category


def read_factor(factor: Factor, value: Any, index: Any) -> np.ndarray:
    """Return each row's level (n,), or its numbers (n, width)."""
    what = subject_of(factor.source)
    if factor.levels is not None:
        return level_codes(value, factor.levels, what)
    columns = [value] if value.ndim == 1 else [pandas.Series(part, index) for part in value.T]
    if len(columns) != factor.width:
        raise ValueError(
            f"{what} gives {len(columns)} columns, but gave {factor.width} in the fit."
        )
    return np.array([as_numbers(column, what) for column in columns]).T


def _split_interaction(text: str) -> list[str]:
    """Return the factors of "a:b" as formulaic formats them, or none if `text` is not one term."""
    try:
        tokens = read_tokens(text, include_intercept=False)
    except FormulaicError, SyntaxError:
        return []
    is_term = len(tokens) % 2 and all(token.token == ":" for token in tokens[1::2])
    return [token.token for token in tokens[::2]] if is_term else []


@dataclass(frozen=True)
class Coding:
    """How a table with categories, or a formula, becomes X."""

    formula: str | None
    factors: list[Factor]
    terms: list[Term]

    def widths(self) -> list[int]:
        """Return each term's number of columns."""
        return [
            math.prod(
                self.factors[k].width if table is None else len(table[0]) for k, table in parts
            )
            for _, parts in self.terms
        ]

    def term_columns(self) -> dict[str, range]:
        """Return each term's columns; C(name) also goes by the name inside it."""
        ends = np.cumsum([0, *self.widths()]).tolist()
        columns = {term.name: range(*ends[k : k + 2]) for k, term in enumerate(self.terms)}
        for name, (part, *others) in self.terms:
            source = self.factors[part.factor].source
            if not others and name.startswith("C(") and len(source.variables) == 1:
                columns.setdefault(source.variables[0], columns[name])
        return columns

    def normalize_keys(
        self, values: Mapping[str, Any], feature_names: Collection[str], parameter: str
    ) -> dict[str, Any]:
        """Respell each key as the term or column that it denotes. An unknown key is unchanged.

        formulaic reformats expressions, so the term written as I(x**2) is named I(x ** 2).
        """
        known_names = {*feature_names, *self.term_columns()}
        if values.keys() <= known_names:
            return dict(values)
        term_names = {
            frozenset(self.factors[part.factor].source.text for part in term.parts): term.name
            for term in self.terms
        }
        keys: dict[str, str] = {}
        for key in values:
            name = key
            if key not in known_names and (factors := _split_interaction(key)):
                name = term_names.get(frozenset(factors), ":".join(factors))
                name = name if name in known_names else key
            if keys.setdefault(name, key) != key:
                raise ValueError(f"{parameter} names {name} twice: {keys[name]!r} and {key!r}.")
        return {name: values[key] for name, key in keys.items()}

    def narrowed(self, chosen: np.ndarray) -> Coding:
        """Keep the terms whose columns are `chosen` (p,), and the factors that they use."""
        columns = self.term_columns()
        terms = [term for term in self.terms if chosen[columns[term.name][0]]]
        used = sorted({part.factor for term in terms for part in term.parts})
        terms = [
            Term(name, [Part(used.index(k), contrast) for k, contrast in parts])
            for name, parts in terms
        ]
        return Coding(self.formula, [self.factors[k] for k in used], terms)

    def inputs(self) -> dict[str, list | None]:
        """Return the columns that are read, with the levels of those that are categories."""
        columns = dict.fromkeys(name for each in self.factors for name in each.source.variables)
        named = ((factor.source.category_column, factor.levels) for factor in self.factors)
        return columns | {name: levels for name, levels in named if name and levels}

    def matrix(self, table: Any) -> np.ndarray:
        """Return X (n, p) for a table, whose columns are found by name."""
        columns = columns_for(table, [factor.source for factor in self.factors])
        values = []
        for factor in self.factors:
            value, _ = evaluate_source(
                factor.source, columns, factor.states, table.index, factor.strict_logic
            )
            values.append(read_factor(factor, value, table.index))
        widths = self.widths()
        matrix, first = np.zeros((len(table), sum(widths)), order="F"), 0
        for term, width in zip(self.terms, widths, strict=True):
            self._fill_term(matrix[:, first : first + width], term, values)
            first += width
        return matrix

    def _fill_term(self, block: np.ndarray, term: Term, values: Sequence[np.ndarray]) -> None:
        """Write a term's columns into a `block` (n, width) of zeros, from each factor's values."""
        n = len(block)
        # Plain levels only choose the columns that a row fills, and are not multiplied out.
        places, entries, stride = np.zeros((n, 1), int), np.ones((n, 1)), 1
        for k, contrast in term.parts:
            own = values[k] if contrast is None else np.array(contrast)[values[k]]
            if own.ndim == 1:
                places, stride = places + stride * own[:, None], stride * self.factors[k].width
                continue
            width = own.shape[1]
            shape = n, width * entries.shape[1]
            places = (stride * np.arange(width)[:, None] + places[:, None]).reshape(shape)
            with np.errstate(over="ignore"):  # the caller names any entry that is not finite
                entries = (own[:, :, None] * entries[:, None]).reshape(shape)
            stride *= width
        np.put_along_axis(block, places, entries, axis=1)


def read_values(table: Any, source: Source) -> Any:
    """Return a source's values as they are, for a response."""
    value = evaluate_source(source, columns_for(table, [source]), [], table.index)[0]
    if value.ndim != 1:
        raise ValueError(f"{subject_of(source)} gives several columns, so it cannot be a response.")
    return value
