"""Decide once, on the training table, each factor's levels and each term's contrasts."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import product
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
lazy from formulaic.transforms.contrasts import Contrasts, CustomContrasts

from jaxreg.data.coding import (
    Coding,
    Factor,
    Part,
    Source,
    Term,
    columns_for,
    evaluate_source,
    read_factor,
    subject_of,
)
from jaxreg.data.columns import find_levels, is_category, plain_level
from jaxreg.errors import listing

# The most that categories and terms may expand a table to.
MOST_COLUMNS, MOST_CELLS = 200_000, 1_000_000_000
MOST_UNPENALIZED = 5000  # columns; their covariance is a matrix

_KNOWN_LEVELS: ContextVar[Mapping[str, list]] = ContextVar(
    "known_levels", default=MappingProxyType({})
)


@contextmanager
def known_levels(levels: Mapping[str, list]) -> Iterator[None]:
    """Have fits on some rows of a table use the whole table's `levels`, by column or term."""
    token = _KNOWN_LEVELS.set(levels)
    try:
        yield
    finally:
        _KNOWN_LEVELS.reset(token)


def _freeze(source: Source, columns: dict[str, Any], index: Any) -> tuple[Factor, Any]:
    """Read a source for the first time. Also returns the contrasts that it names, if any."""
    states: list[dict] = []
    value, category = evaluate_source(source, columns, states, index)
    what = subject_of(source)
    if category is None and (value.ndim == 2 or not is_category(value, what)):
        factor = Factor(source, states, None, value.shape[1] if value.ndim == 2 else 1)
        read_factor(factor, value, index)  # so that faults are reported in the order of the columns
        return factor, None
    if category is None or category.levels is None:
        known = _KNOWN_LEVELS.get()
        levels = known.get(source.text) or known.get(source.category_column or "") or []
        if not levels or not set(levels) >= set(map(plain_level, value.unique())):
            levels = find_levels(value, what, category is not None)
    elif not isinstance(category.levels, list | tuple) or not category.levels:
        raise ValueError(f"{what} needs a list for its levels.")
    else:
        levels = list(dict.fromkeys(map(plain_level, category.levels)))
    return Factor(source, states, levels, len(levels)), category and category.contrasts


def _contrast(contrasts: Any, factor: Factor) -> tuple[list[list[float]], list[str]]:
    """Return a named contrast's matrix (levels, columns), and the columns' names."""
    text, levels = factor.source.text, factor.levels or []
    try:
        contrasts = contrasts if isinstance(contrasts, Contrasts) else CustomContrasts(contrasts)
        table, pattern = contrasts.get_coding_matrix(levels), contrasts.get_factor_format(levels)
    except (ValueError, TypeError, LookupError) as error:
        raise ValueError(
            f"The contrast in {text} does not suit {listing(levels)}: {error}"
        ) from error
    names = [pattern.format(name=text, field=each) for each in table.columns]
    return table.to_numpy(float).tolist(), names


def too_wide(p: int) -> ValueError:
    """Refuse a fit without a penalty on p columns."""
    return ValueError(
        f"X has about {p:,} columns, and the limit without a penalty is {MOST_UNPENALIZED:,}. "
        "Use jaxreg.cv, or fewer columns and levels."
    )


def _check_size(coding: Coding, n: int) -> None:
    widths = coding.widths()
    if (p := sum(widths)) > MOST_COLUMNS or n * p > MOST_CELLS:
        raise ValueError(
            f"The table would expand to {n:,} x {p:,}, and the limits are {MOST_COLUMNS:,} columns "
            f"and {MOST_CELLS:,} cells. The widest term is {coding.terms[np.argmax(widths)].name}, "
            f"with {max(widths):,} columns."
        )


def _product_names(parts: Sequence[Sequence[str]]) -> list[str]:
    """Name a term's columns after those of its parts, of which the first varies fastest."""
    return [":".join(names[::-1]) for names in product(*parts[::-1])]


class Recipe(NamedTuple):
    """How categories are to be coded."""

    intercept: bool
    baselines: bool  # drop first levels, as a fit without a penalty needs


def _code_factor(
    factor: Factor, contrasts: Any, recipe: Recipe, alone: bool, spanned: bool
) -> tuple[list[list[float]] | None, list[str]]:
    """Return a factor's contrast within one term, and the names of its columns.

    It may be `alone` in the term. A level can be left out only if it is `spanned`: if the rest of
    the term is in the model too, and stands in for that level.
    """
    text, levels, width = factor.source.text, factor.levels, factor.width
    if levels is None:
        return None, [f"{text}[{j + 1}]" for j in range(width)] if width > 1 else [text]
    if width > 1 and spanned:
        if contrasts is not None:
            return _contrast(contrasts, factor)
        if recipe.baselines:
            return np.eye(width)[:, 1:].tolist(), [f"{text}[T.{level}]" for level in levels[1:]]
    # Beside an unpenalized intercept, either of two levels gives the same fit.
    if width == 2 and alone and recipe.intercept:
        return [[0.0], [1.0]], [f"{text}[{levels[1]}]"]
    return None, [f"{text}[{level}]" for level in levels]


def make_coding(
    table: Any, terms: Sequence[Sequence[Source]], recipe: Recipe, formula: str | None
) -> tuple[Coding, list[str]]:
    """Freeze `terms` on a table. Also returns the names of X's columns."""
    sources = list(dict.fromkeys(source for term in terms for source in term))
    columns, places = columns_for(table, sources), {source: k for k, source in enumerate(sources)}
    frozen = [_freeze(source, columns, table.index) for source in sources]
    factors = [factor for factor, _ in frozen]
    if recipe.baselines and (width := sum(each.width for each in factors)) > 2 * MOST_UNPENALIZED:
        raise too_wide(width)
    present = {frozenset(term) for term in (*terms, *[()] * recipe.intercept)}
    coded, part_names = [], []
    for term in terms:
        parts, own_names = [], []
        for source in term:
            factor, contrasts = frozen[places[source]]
            alone, spanned = len(term) == 1, frozenset(term) - {source} in present
            contrast, names = _code_factor(factor, contrasts, recipe, alone, spanned)
            parts.append(Part(places[source], contrast))
            own_names.append(names)
            if recipe.baselines and alone and factor.levels is not None:
                present.add(frozenset())  # all its levels together make an intercept
        coded.append(Term(":".join(source.text for source in term), parts))
        part_names.append(own_names)
    coding = Coding(formula, factors, coded)
    _check_size(coding, len(table))
    names = [name for own in part_names for name in _product_names(own)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"X would have duplicate columns named {listing(repeated)}; rename one.")
    return coding, names
