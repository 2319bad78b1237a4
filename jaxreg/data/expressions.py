"""The expressions that a formula may hold. They are interpreted here, and never run as Python.

Each works row by row, or keeps a state that is frozen at the fit, so that a row's prediction does
not depend on the rows around it.
"""

import ast
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
lazy from formulaic.transforms import TRANSFORMS

from jaxreg.data.columns import as_numbers
from jaxreg.data.expansion import QUOTED_TEXT
from jaxreg.data.transforms import STATE_KEYS, TransformCall, apply_transform

LONGEST_EXPRESSION = 10_000

_BARE = ("abs", "exp", "exp2", "expm1", "log", "log10", "log1p", "log2", "sqrt")
_UNARY = (*_BARE, "absolute", "arcsin", "arcsinh", "arctan", "cbrt", "ceil", "cos", "floor")
_ARITY = dict.fromkeys((*_UNARY, "round", "sign", "sin", "square", "tan", "tanh"), 1)
_ARITY |= dict.fromkeys(("hypot", "maximum", "minimum", "power"), 2) | {"clip": 3, "where": 3}
_STATEFUL = tuple(sorted(STATE_KEYS))
_CONTRASTS: tuple[str, ...] = ("Treatment", "Sum", "Helmert", "Diff", "Poly")
_CONTRASTS += tuple(f"contr.{name}" for name in (*map(str.lower, _CONTRASTS), "SAS", "custom"))
_CONSTANTS = {"np.pi": np.pi, "np.e": np.e}
_OPERATORS: dict[type, Callable] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.Invert: np.logical_not,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
_LOGICAL_FUNCTIONS = (np.logical_and, np.logical_or, np.logical_not)
_DOTTED = re.compile(r"(?!np\.)[\w.]+")  # a column, such as Sepal.Length


class Category(NamedTuple):
    """The value of `C(values, contrasts, levels=...)`."""

    values: Any
    contrasts: Any = None
    levels: list | None = None


class _Scope(NamedTuple):
    columns: dict[str, Any]
    states: list[dict]  # one for each stateful call
    strict_logic: bool  # the operands of &, | and ~ must be 0 or 1


_Node = Callable[[_Scope], Any]


def _numbers(value: Any) -> np.ndarray:
    if hasattr(value, "index") and hasattr(value, "dtype"):
        return as_numbers(value, f"Column {value.name!r}")
    return np.asarray(value, float)


def _is_text(value: Any) -> bool:
    return any(isinstance(entry, str) for entry in np.asarray(value).ravel()[:1])


def _equal(left: Any, right: Any) -> np.ndarray:
    if np.size(left) and np.size(right) and _is_text(left) != _is_text(right):
        raise ValueError("it compares text with a number")
    return np.equal(np.asarray(left, object), np.asarray(right, object))


def _elementwise(name: str, *values: Any) -> np.ndarray:
    """Call NumPy on numbers, except where a function takes a count, an open end or text."""
    if name == "round":
        return np.round(_numbers(values[0]), *values[1:])

    def as_given(value: Any) -> bool:
        return (name == "clip" and value is None) or (name == "where" and _is_text(value))

    return getattr(np, name)(*(each if as_given(each) else _numbers(each) for each in values))


def _formulaic(name: str) -> Any:
    first, _, attribute = name.partition(".")
    return getattr(TRANSFORMS[first], attribute) if attribute else TRANSFORMS[first]


def _check_logical_operand(node: ast.AST, values: np.ndarray) -> None:
    """Refuse the values on which a logical operator and Python's bitwise one disagree."""
    if len(invalid := values[(values != 0) & (values != 1)]):
        raise ValueError(
            f"the operator in {ast.unparse(node)} is logical, so its operands must be booleans, 0 "
            f"or 1; got {invalid[0]:g}. Write (x != 0) for a condition, or x // 2**k % 2 for bit k."
        )


class Expression:
    """A checked expression over a table's columns.

    Attributes
    ----------
    variables : list of str
        The columns that it reads.
    transform_calls : list of TransformCall
        Its stateful calls, in the order of their states.
    category_column : str or None
        The column, if this is only that column or C() of it.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self.transform_calls: list[TransformCall] = []
        self.variables: list[str] = []
        try:
            if len(text) > LONGEST_EXPRESSION:
                raise SyntaxError("it is too long")
            python = QUOTED_TEXT.sub(lambda match: match[1] or f"Q({match[2]!r})", text).strip()
            self._root = self._node(tree := ast.parse(python, mode="eval").body)
        except (SyntaxError, RecursionError, MemoryError) as error:
            raise ValueError(f"The term {text[:80]} cannot be read: {error}.") from error
        match tree:
            case ast.Call(func=ast.Name(id="C"), args=[inner, *_]):
                tree = inner
        is_quoted = ast.unparse(getattr(tree, "func", tree)) == "Q"
        bare = is_quoted or isinstance(tree, ast.Name | ast.Attribute)
        self.category_column = self.variables[0] if bare and self.variables else None

    @property
    def n_states(self) -> int:
        """The number of stateful calls."""
        return len(self.transform_calls)

    def evaluate(self, columns: dict[str, Any], states: list[dict], strict_logic: bool) -> Any:
        """Return a Series, an array or a `Category`. Empty `states` are filled in."""
        try:
            with np.errstate(all="ignore"):  # the caller names any row that is not finite
                return self._root(_Scope(columns, states, strict_logic))
        except (TypeError, ValueError, LookupError, ArithmeticError, AttributeError) as error:
            raise ValueError(f"The term {self.text} cannot be evaluated: {error}") from error

    def _unsupported(self, node: ast.AST) -> ValueError:
        return ValueError(
            f"The term {self.text} uses {ast.unparse(node)}, which formulas do not support. They "
            f"take arithmetic, comparisons, C, I, Q, {', '.join(_STATEFUL)}, and NumPy's "
            f"{', '.join(sorted(_ARITY))}. Add anything else to the table as a column."
        )

    def _column(self, name: str) -> _Node:
        self.variables.append(name)
        return lambda scope: scope.columns[name]

    def _node(self, node: ast.AST, contrast: bool = False) -> _Node:
        """Turn syntax into a function; in the place of a `contrast`, its names are no columns."""
        match node:
            case ast.Constant(value=str() | int() | float() | None as value):
                return lambda _: value
            case ast.Name() | ast.Attribute() if contrast and ast.unparse(node) in _CONTRASTS:
                return lambda _: _formulaic(ast.unparse(node))()
            case ast.Attribute() if ast.unparse(node) in _CONSTANTS:
                return lambda _: _CONSTANTS[ast.unparse(node)]
            case ast.Name() | ast.Attribute() if _DOTTED.fullmatch(ast.unparse(node)):
                return self._column(ast.unparse(node))
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
                return lambda _: -number
            case ast.List() | ast.Tuple() | ast.Dict():
                try:
                    literal = ast.literal_eval(node)
                except ValueError, TypeError:
                    raise self._unsupported(node) from None
                return lambda _: literal
            case ast.Compare(left=left, ops=[ast.Eq() | ast.NotEq() as op], comparators=[right]):
                sides = self._node(left), self._node(right)
                unequal = isinstance(op, ast.NotEq)
                return lambda scope: _equal(sides[0](scope), sides[1](scope)) ^ unequal
            case ast.Compare(left=left, ops=[op], comparators=[right]):
                return self._numeric(node, _OPERATORS.get(type(op)), [left, right])
            case ast.BinOp():
                return self._numeric(node, _OPERATORS.get(type(node.op)), [node.left, node.right])
            case ast.UnaryOp():
                return self._numeric(node, _OPERATORS.get(type(node.op)), [node.operand])
            case ast.Call():
                return self._call(node, contrast)
        raise self._unsupported(node)

    def _numeric(self, node: ast.AST, function: Callable | None, operands: list[ast.expr]) -> _Node:
        if function is None:
            raise self._unsupported(node)
        parts = [self._node(operand) for operand in operands]

        def apply_operator(scope: _Scope) -> np.ndarray:
            arrays = [_numbers(part(scope)) for part in parts]
            if scope.strict_logic and function in _LOGICAL_FUNCTIONS:
                for values in arrays:
                    _check_logical_operand(node, values)
            return function(*arrays)

        return apply_operator

    def _call(self, node: ast.Call, contrast: bool) -> _Node:
        name = ast.unparse(node.func)
        short = name if name in _BARE else name.removeprefix("np.") * name.startswith("np.")
        if not node.keywords:
            match name, node.args:
                case "Q", [ast.Constant(value=str() as column)]:
                    return self._column(column)
                case "I", [inner]:
                    return self._node(inner)
            if _ARITY.get(short) == len(node.args) or (short, len(node.args)) == ("round", 2):
                parts = [self._node(arg) for arg in node.args]
                return lambda scope: _elementwise(short, *(part(scope) for part in parts))
        keywords = {keyword.arg or "_": keyword.value for keyword in node.keywords}
        known = name in ("C", *_STATEFUL) or (contrast and name in _CONTRASTS)
        if not known or any(key.startswith("_") for key in keywords):
            raise self._unsupported(node)
        args = [self._node(arg, name == "C" and place == 1) for place, arg in enumerate(node.args)]
        options = {key: self._node(value, key == "contrasts") for key, value in keywords.items()}
        number = self.n_states
        if name in _STATEFUL:
            positional = list(map(ast.unparse, node.args[1:]))
            keyword_texts = {key: ast.unparse(value) for key, value in keywords.items()}
            self.transform_calls.append(TransformCall(name, positional, keyword_texts))

        def call(scope: _Scope) -> Any:
            values = [arg(scope) for arg in args]
            given = {key: option(scope) for key, option in options.items()}
            if name in _STATEFUL:
                data = _numbers(values[0] if values else given.pop("data"))
                return apply_transform(name, scope.states[number], data, tuple(values[1:]), given)
            return (Category if name == "C" else _formulaic(name))(*values, **given)

        return call
