"""Parse a formula into its responses and terms. formulaic does the algebra."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

lazy import formulaic
lazy from formulaic.parser import DefaultFormulaParser
lazy from formulaic.parser.algos import tokenize

from jaxreg.data.coding import Source
from jaxreg.data.expansion import expand_terms, get_symbol, list_nodes, read_tokens
from jaxreg.data.expressions import Expression
from jaxreg.data.tables import as_identifier

_COLOURS = re.compile(r"\x1b\[[\d;]*m")


class Formula(NamedTuple):
    """A parsed formula."""

    responses: list[Source]
    terms: list[list[Source]]
    intercept: bool
    mentioned: list[str]  # the bare names in the text, also of terms that it removes


def _sources(term: Any) -> list[Source]:
    if any(factor.eval_method.value == "literal" for factor in term.factors):
        raise ValueError(f"The term {term} holds a bare number. Write arithmetic inside I().")
    return [Source(factor.expr, factor.eval_method.value == "lookup") for factor in term.factors]


@contextmanager
def _translate_parser_errors() -> Iterator[None]:
    try:
        yield
    except (formulaic.errors.FormulaicError, SyntaxError) as error:
        raise ValueError(f"The formula cannot be read: {_COLOURS.sub('', str(error))}") from error


def _parse_sides(text: str) -> tuple[Any, Any]:
    """Return the syntax trees of the left and the right side, without expanding them."""
    root = DefaultFormulaParser().get_ast_from_tokens(read_tokens(text), context={})
    sides = list(root.args) if get_symbol(root) == "~" else []
    if len(sides) != 2 or "|" in map(get_symbol, sides):
        raise ValueError(f'A formula has the form "response ~ terms", with no |, unlike {text!r}.')
    return sides[0], sides[1]


def parse_responses(text: str) -> list[Source]:
    """Parse the left side of `text`, which is one response or several that are joined by +."""
    with _translate_parser_errors():
        nodes = list_nodes(_parse_sides(text)[0])
    leaves = [node for node in nodes if get_symbol(node) is None]
    responses = [Source(leaf.token, leaf.kind is leaf.Kind.NAME) for leaf in leaves]
    if (
        any(get_symbol(node) not in (None, "+") for node in nodes)
        or any(leaf.kind is leaf.Kind.VALUE for leaf in leaves)
        or len(set(responses)) < len(responses)
    ):
        raise ValueError(
            f"The left side of {text!r} must be one response, or distinct responses joined by +. "
            "Write arithmetic inside I(), as in I(after - before)."
        )
    return responses


def frozen_response(text: str) -> Source:
    """Return a formula's one response, if that has the same meaning on any rows."""
    first, *others = parse_responses(text)
    if others or (not first.is_column and Expression(first.text).n_states):
        raise ValueError(
            f"The left side of {text!r} cannot be made again for other rows, so pass y, or add it "
            "to the table as a column."
        )
    return first


def parse_formula(text: str, names: Sequence[str]) -> Formula:
    """Parse `text`, in which a dot stands for those of `names` that the response does not use."""
    responses = parse_responses(text)
    used = {name for source in responses for name in source.variables}
    behind_dot = [name for name in names if used.isdisjoint((name, as_identifier(name)))]
    with _translate_parser_errors():
        right = expand_terms(_parse_sides(text)[1], behind_dot)
    constant = [term for term in right if term.degree == 0 and str(term) == "1"]
    terms = [_sources(term) for term in right if term not in constant]
    if any(source in responses for term in terms for source in term):
        raise ValueError(f"The response of {text!r} is among its predictors.")
    mentioned = [token.token for token in tokenize(text) if token.kind is token.Kind.NAME]
    return Formula(responses, terms, bool(constant), [name for name in mentioned if name != "."])


def find_formula_columns(
    formula: str, columns: Sequence[str], *, expand_dot: bool = True
) -> list[str]:
    """Return the columns that the responses and terms of a formula read.

    Parameters
    ----------
    formula : str
    columns : sequence of str
        The names of a table's columns. A dot in `formula` stands for those that are no response.
    expand_dot : bool
        If False, leave out the columns that only a dot reads.

    Returns
    -------
    list of str
        In the order of `columns`. A name in `formula` that is not among them is ignored.

    Examples
    --------
    >>> import jaxreg
    >>> jaxreg.find_formula_columns("log(y) ~ . - b", ["a", "b", "y"])
    ['a', 'y']
    """
    parsed = parse_formula(formula, columns if expand_dot else [""])
    sources = {*parsed.responses, *(source for term in parsed.terms for source in term)}
    variables = {name for source in sources for name in source.variables}
    return [name for name in columns if name and variables & {name, as_identifier(name)}]
