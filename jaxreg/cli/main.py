"""The `jaxreg` command: its arguments and help. Each command's work is imported when it runs."""

import gc
import io
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import jaxreg
from jaxreg.cli.messages import plain_failures
from jaxreg.cli.options import (
    Categorical,
    Data,
    Decimal,
    Drop,
    Encoding,
    Family,
    Formula,
    HeaderRow,
    Json,
    Na,
    PositiveClass,
    SheetName,
    Target,
    Weights,
    read_bound,
    read_folds,
    read_ratios,
    text_option,
)
from jaxreg.cli.settings import Question, Source
lazy from jaxreg.cli.demo import run as run_demo
lazy from jaxreg.cli.devices import run as run_devices
lazy from jaxreg.cli.fit import run as run_fit
lazy from jaxreg.cli.predict import run as run_predict
lazy from jaxreg.cli.summary import run as run_summary

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _question(context: typer.Context) -> Question:
    question = Question.among(context.params)
    if (question.target is None) == (question.formula is None):
        context.fail("Give either --target COLUMN or --formula F.")
    return question


def _source(context: typer.Context, data: Path) -> Source:
    return Source.among(context.params | {"data": data})


def _command(context: typer.Context, data: Path) -> str:
    """Return the command again for the report, without the folders of this computer."""
    words = ["jaxreg", "fit", data.name]
    for parameter in context.command.params:
        value = context.params.get(parameter.name or "")
        if parameter.name not in ("data", "out", "as_json") and value != parameter.default:
            for each in value if isinstance(value, list | tuple) else [value]:
                words += [parameter.opts[0], *[str(each)] * (each is not True)]
    return shlex.join([*words, "--out", "results"])


def _version(wanted: bool) -> None:
    if wanted:
        print(f"jaxreg {jaxreg.__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Fast, certified lasso, ridge and elastic net on JAX.

    \b
    jaxreg fit homes.csv --target price --out results
    jaxreg predict results/model.json new.csv --out predicted.csv
    """  # noqa: D301 (the backspace keeps the lines apart)


@app.command()
def fit(
    context: typer.Context,
    data: Data,
    target: Target = None,
    formula: Formula = None,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="For model.json, coefficients.csv, cv.csv and report.html."),
    ] = None,
    drop: Drop = None,
    categorical: Categorical = None,
    family: Family = None,
    positive_class: PositiveClass = None,
    l1_ratio: Annotated[
        str, Option(metavar="A,B", help="1 is the lasso and 0 is ridge; the best of several wins.")
    ] = "1",
    folds: Annotated[str, Option(metavar="K", help="A count, or loo for leave-one-out.")] = "10",
    metric: Annotated[
        str, Option(metavar="NAME", help="deviance, mse, rmse, mae, r2, accuracy or auc.")
    ] = "deviance",
    relax: Annotated[bool, Option("--relax", help="Also try unpenalized refits.")] = False,
    lower: Annotated[
        list[str] | None, text_option("[COLUMN=]B", "A bound on coefficients, such as 0.")
    ] = None,
    upper: Annotated[
        list[str] | None, text_option("[COLUMN=]B", "The same from above. Both can be repeated.")
    ] = None,
    offset: Annotated[
        str | None, text_option("COLUMN", "Added to the predictor: for counts, log exposure.")
    ] = None,
    seed: Annotated[int, Option(min=0, metavar="N", help="Shuffles the rows into folds.")] = 0,
    weights: Weights = None,
    groups: Annotated[
        str | None, text_option("COLUMN", "Rows that share this stay in one fold.")
    ] = None,
    no_report: Annotated[bool, Option("--no-report", help="Write no report.html.")] = False,
    as_json: Json = False,
    encoding: Encoding = None,
    sheet: SheetName = None,
    header_row: HeaderRow = None,
    decimal: Decimal = None,
    na: Na = None,
) -> None:
    """Cross-validate a model, and write it with a report.

    Text columns become categories. Rows with a missing value are left out, and so are columns of
    no use, such as identifiers and dates; the output says which.
    """
    question, command = _question(context), None if no_report else _command(context, data)
    search: dict[str, Any] = {
        "l1_ratio": read_ratios(l1_ratio),
        "folds": read_folds(folds),
        "metric": metric,
        "seed": seed,
        "relax": relax,
        "lower": read_bound(lower, "--lower"),
        "upper": read_bound(upper, "--upper"),
    }
    with plain_failures():
        run_fit(_source(context, data), question, search, out, command, as_json)


@app.command()
def predict(
    context: typer.Context,
    model: Annotated[Path, Argument(metavar="MODEL", help="A model.json, or its folder.")],
    data: Data,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="The file to write. [default: standard output]")
    ] = None,
    threshold: Annotated[
        float | None,
        Option(min=0, max=1, metavar="P", help="The probability above which the class is given."),
    ] = None,
    skip_new_levels: Annotated[
        bool, Option("--skip-new-levels", help="Give a row with an unseen level no prediction.")
    ] = False,
    as_json: Json = False,
    encoding: Encoding = None,
    sheet: SheetName = None,
    header_row: HeaderRow = None,
    decimal: Decimal = None,
    na: Na = None,
) -> None:
    """Add a model's prediction to each row of a file.

    The output is CSV, with the prediction as its last column: for two classes, a probability. A
    row with a missing predictor gets an empty one.
    """
    with plain_failures():
        run_predict(model, _source(context, data), out, threshold, skip_new_levels, as_json)


@app.command()
def summary(
    context: typer.Context,
    data: Data,
    target: Target = None,
    formula: Formula = None,
    stepwise: Annotated[
        Literal["forward", "backward", "both"] | None, Option(help="Select the columns first.")
    ] = None,
    criterion: Annotated[Literal["aic", "bic"], Option(help="What --stepwise minimises.")] = "aic",
    drop: Drop = None,
    categorical: Categorical = None,
    family: Family = None,
    positive_class: PositiveClass = None,
    weights: Weights = None,
    as_json: Json = False,
    encoding: Encoding = None,
    sheet: SheetName = None,
    header_row: HeaderRow = None,
    decimal: Decimal = None,
    na: Na = None,
) -> None:
    """Print a linear or logistic regression with its p-values."""
    question = _question(context)
    with plain_failures():
        run_summary(_source(context, data), question, stepwise, criterion, as_json)


@app.command()
def devices(as_json: Json = False) -> None:
    """List the processors that jaxreg can use."""
    with plain_failures():
        run_devices(as_json)


@app.command()
def demo() -> None:
    """Cross-validate two lassos on bundled data."""
    run_demo()


def start() -> None:
    """Run the command line as a process of its own."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Searching the imported libraries for cycles, also at the exit, is a quarter of a short run.
    gc.set_threshold(1_000_000)
    try:
        app()
    finally:
        gc.freeze()
