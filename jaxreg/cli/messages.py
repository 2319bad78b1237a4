"""What the commands say, and how a failure becomes a line or two."""

import json
import logging
import re
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

import typer

LONGEST_VALUE = 60
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# The library words its remedies for Python.
_REWORDINGS = [
    (r"in row \d+ \(index (\d+)\)", r"in row \1"),
    (r"(?<=') of X\b", ""),
    (r"^X ", "The table "),
    (r"\by has\b", "the target has"),
    (r'\.astype\("category"\) or C\(\)', "--categorical"),
    (r"\bLeave it out\b", "Leave it out with --drop"),
    (r"\bor leave it out\b", "or leave it out with --drop"),
    (r'\bfamily="(\w+)"', r"--family \1"),
    (
        r"^(family|folds|groups|lower|metric|seed|threshold|upper|weights)(=| (?=must|names))",
        r"--\1 ",
    ),
    (r" or a jaxreg\.Family", ""),
    (r"\bjaxreg\.cv\b", "jaxreg fit"),
    (r"Penalize them .* or leave them out", "Use jaxreg fit, or leave them out with --drop"),
    (r"but row \d+ has", "but one is"),  # a position among the rows that were kept
    (r"^l1_ratio ", "--l1-ratio "),
    (r"^positive_class[= ]", "--positive-class "),
]


def quoted(value: Any) -> str:
    """Quote a name or a cell, cut short if it is long."""
    if isinstance(value, str) and len(value) > LONGEST_VALUE:
        value = f"{value[:LONGEST_VALUE]}..."
    return repr(value)


def some(values: Iterable[Any], most: int = 8) -> str:
    """Quote the first few of `values`."""
    values = list(values)
    more = f" and {len(values) - most:,} more" * (len(values) > most)
    return ", ".join(map(quoted, values[:most])) + more


def counted(count: int, noun: str) -> str:
    """Return the likes of "1 row" and "2,500 rows"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def nearest(name: str, known: Iterable[Any], noun: str) -> str:
    """Return a sentence with the `known` values that are most like `name`, or the first few."""
    spellings = {str(each).casefold(): each for each in known}
    if near := get_close_matches(name.casefold(), spellings, 3):
        return f"The nearest {noun} are {some(spellings[each] for each in near)}."
    return f"Its {noun} are {some(spellings.values())}."


def _printable(text: str) -> str:
    # A file's text must not drive the terminal.
    return _CONTROLS.sub(lambda found: repr(found[0])[1:-1], text)


def show(result: Any) -> None:
    """Print a result on standard output."""
    print(_printable(str(result)), flush=True)


def show_json(document: Any) -> None:
    """Print strict JSON, in which a number that is not finite is null."""
    plain = json.dumps(document, default=lambda value: value.tolist())
    print(json.dumps(json.loads(plain, parse_constant=lambda _: None), indent=2))


def tell(remark: str) -> None:
    """Print progress or a remark on standard error."""
    print(_printable(remark), file=sys.stderr, flush=True)


def _describe(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "There is not enough memory. Use fewer rows, or leave out columns with --drop."
    if isinstance(error, OSError) and error.filename:
        return f"{error.strerror}: {str(error.filename)!r}."
    text = str(error)
    for pattern, wording in _REWORDINGS:
        text = re.sub(pattern, wording, text)
    return text[:1].upper() + text[1:]


@contextmanager
def plain_failures() -> Iterator[None]:
    """Print warnings as one line each, and end with status 1 on bad input."""
    # The commands report dropped rows themselves.
    logger = logging.getLogger("jaxreg")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: tell(f"Warning: {message}")
            yield
    except BrokenPipeError:
        raise  # Typer ends quietly
    except (ValueError, OSError, MemoryError) as error:
        tell(f"Error: {_describe(error)}")
        raise typer.Exit(1) from error
    finally:
        logger.disabled = was_disabled
