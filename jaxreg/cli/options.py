"""The arguments that several commands declare alike, and the reading of typed values."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option


def text_option(metavar: str, help: str) -> typer.models.OptionInfo:
    """Declare an option that has no default to show."""
    return Option(metavar=metavar, help=help, show_default=False)


Data = Annotated[
    Path,
    Argument(metavar="DATA", help="A CSV, TSV, gzip, Parquet, Excel or ODS file with a header."),
]
Target = Annotated[str | None, text_option("COLUMN", "The column to predict from all the others.")]
Formula = Annotated[
    str | None,
    text_option("F", 'In place of --target, such as "log(price) ~ area * town" or "y ~ .".'),
]
Drop = Annotated[list[str] | None, text_option("A,B", "Columns to leave out.")]
Categorical = Annotated[
    list[str] | None,
    text_option("A,B", "Columns whose values are categories, whatever they look like."),
]
Weights = Annotated[str | None, text_option("COLUMN", "The column of row weights.")]
Family = Annotated[
    str | None,
    text_option("NAME", "gaussian, binomial, multinomial or poisson. [default: by the target]"),
]
PositiveClass = Annotated[
    str | None,
    text_option("LABEL", "The class whose probability is modelled. [default: the later one]"),
]
Json = Annotated[bool, Option("--json", help="Print JSON, for scripts.")]
Encoding = Annotated[
    str | None, text_option("NAME", "The text's encoding, such as cp949. [default: detected]")
]
SheetName = Annotated[
    str | None, text_option("NAME", "A workbook's sheet. [default: the first table]")
]
HeaderRow = Annotated[
    int | None, Option(min=1, metavar="N", help="The row of column names. [default: detected]")
]
Decimal = Annotated[Literal[".", ","] | None, Option(help="The decimal mark. [default: detected]")]
Na = Annotated[
    str | None,
    text_option("A,B", "All that means a missing value, besides an empty cell: NA,-999."),
]


def read_ratios(text: str) -> list[float]:
    """Read --l1-ratio."""
    try:
        return [float(each) for each in text.split(",")]
    except ValueError as error:
        problem = f"{text!r} is not a number, or numbers such as 0.5,1."
        raise typer.BadParameter(problem, param_hint="--l1-ratio") from error


def read_bound(texts: list[str] | None, option: str) -> float | dict[str, float] | None:
    """Read one number for all columns, or some of the form COLUMN=number."""
    try:
        pairs = (text.rpartition("=") for text in texts or ())
        bounds = {name.strip(): float(value) for name, _, value in pairs}
    except ValueError as error:
        raise typer.BadParameter("Give a number, or COLUMN=number.", param_hint=option) from error
    if "" in bounds and len(bounds) > 1:
        raise typer.BadParameter("Give one number for all, or name each column.", param_hint=option)
    return bounds.get("", bounds or None)


def read_folds(text: str) -> int | str:
    """Read --folds."""
    if text != "loo" and not text.isdecimal():
        raise typer.BadParameter(f"{text!r} is neither a count nor loo.", param_hint="--folds")
    return text if text == "loo" else int(text)
