"""Tokenize a formula, and expand its syntax tree into terms after bounding their number."""

import ast
import math
import re
from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

lazy from formulaic.parser import DefaultFormulaParser
lazy from formulaic.parser.algos import tokenize
lazy from formulaic.parser.types import Operator, OrderedSet

MAX_TERM_COUNT = 200_000
MAX_PRODUCT_COUNT = 10 * MAX_TERM_COUNT  # of one operator, before duplicates are removed
QUOTED_TEXT = re.compile(r"""("[^"]*"|'[^']*')|`([^`]*)`""")  # a string, or a column's name


class _SizeBound(NamedTuple):
    """Upper bounds on the expansion of a subtree."""

    term_count: int
    degree: int
    factors: frozenset[str]


def _format_expression(code: str) -> str:
    """Format Python code as formulaic does, and preserve the column names in backticks."""
    names: list[str] = []

    def insert_placeholder(match: re.Match) -> str:
        names.append(match[0])
        return match[1] or f" _jaxreg_{len(names) - 1}_ "

    tree = ast.parse(QUOTED_TEXT.sub(insert_placeholder, code).strip(), mode="eval")
    return re.sub(r"\b_jaxreg_(\d+)_\b", lambda match: names[int(match[1])], ast.unparse(tree))


def read_tokens(text: str, include_intercept: bool = True) -> list[Any]:
    """Return the tokens of a formula, with each expression in a canonical format."""
    tokens = list(DefaultFormulaParser(include_intercept=include_intercept).get_tokens(text))
    # formulaic restores backticks by substring, which turns `a` == "cat" into `a` == "c`a`t".
    originals = (token.token for token in tokenize(text) if token.kind is token.Kind.PYTHON)
    for token in tokens:
        if token.kind is token.Kind.PYTHON and "`" in (code := next(originals)):
            token.token = _format_expression(code)
    return tokens


def get_symbol(node: Any) -> str | None:
    """Return the operator of a syntax tree's node, or None for a leaf."""
    return node.operator.symbol if hasattr(node, "operator") else None


def list_nodes(root: Any) -> list[Any]:
    """Return the nodes of a syntax tree in post-order. A long sum is too deep for recursion."""
    nodes, stack = [], [root]
    while stack:
        nodes.append(node := stack.pop())
        stack.extend(getattr(node, "args", ()))
    return nodes[::-1]


def _count_subsets(item_count: int, max_size: int) -> int:
    """Count the non-empty subsets of up to `max_size` items, stopping once past the limit."""
    total = 0
    for size in range(1, min(item_count, max_size) + 1):
        if (total := total + math.comb(item_count, size)) > MAX_TERM_COUNT + 1:
            break
    return total


def _read_exponent(node: Any) -> int:
    base, exponent = node.args
    if get_symbol(exponent) or not exponent.token.isdecimal() or int(exponent.token) < 1:
        raise ValueError("The exponent of ** in a formula must be a positive integer.")
    if get_symbol(base) is None and int(exponent.token) > 1:
        raise ValueError(
            f"In a formula, {get_symbol(node)} makes interactions, so it has no effect on the "
            f"single term {base.token}. For a power, write I({base.token} ** {exponent.token})."
        )
    return int(exponent.token)


def _bound_size(node: Any, operands: list[_SizeBound], dot_names: Sequence[str]) -> _SizeBound:
    if (symbol := get_symbol(node)) is None:
        return _SizeBound(1, 1, frozenset([node.token]))
    if symbol == ".":
        return _SizeBound(len(dot_names), 1, frozenset(dot_names))
    if len(operands) == 1 or symbol == "-":
        return operands[0]
    left, right = operands
    factors, degree = left.factors | right.factors, left.degree + right.degree
    if symbol == "+":
        count, degree = left.term_count + right.term_count, max(left.degree, right.degree)
    elif symbol in ("**", "^"):
        exponent = _read_exponent(node)
        count = _count_subsets(left.term_count, exponent)
        factors, degree = left.factors, left.degree * exponent
    elif symbol in ("/", "in"):
        count, degree = left.term_count + right.term_count, len(factors)
    else:
        count = left.term_count * right.term_count
        count += (left.term_count + right.term_count) * (symbol == "*")
    if count <= MAX_PRODUCT_COUNT:
        count = min(count, _count_subsets(len(factors), degree))
    return _SizeBound(count, degree, factors)


def _expand_power(exponent: int, terms: Any, _: Any) -> Any:
    """Remove duplicates after each multiplication; formulaic forms len(terms)**exponent tuples."""
    result = terms
    for _ in range(min(exponent, len(terms)) - 1):
        result = OrderedSet(left * right for left, right in product(result, terms))
    return result


def expand_terms(root: Any, dot_names: Sequence[str]) -> list[Any]:
    """Return the terms of one side of a formula by degree. A dot stands for `dot_names`."""
    stack: list[_SizeBound] = []
    for node in list_nodes(root):
        operands = [stack.pop() for _ in getattr(node, "args", ())][::-1]
        stack.append(_bound_size(node, operands, dot_names))
        if stack[-1].term_count > MAX_TERM_COUNT + 1:  # one is the intercept
            raise ValueError(
                f"The formula would expand to more than {MAX_TERM_COUNT:,} terms, which is the "
                "limit. Use fewer columns, or interactions of a lower order."
            )
        if get_symbol(node) in ("**", "^"):
            to_terms = partial(_expand_power, _read_exponent(node))
            node.operator = Operator("**", arity=2, precedence=500, to_terms=to_terms)
    context = {
        "__formulaic_variables_available__": dot_names,
        "__formulaic_variables_used_lhs__": [],
    }
    terms = DefaultFormulaParser().get_terms_from_ast(root, context=context).root
    return sorted(terms, key=lambda term: term.degree)
