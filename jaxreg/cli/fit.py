"""`jaxreg fit`."""

import re
from pathlib import Path
from typing import Any

import jaxreg
from jaxreg.cli.cache import warn_if_cache_is_not_private
from jaxreg.cli.messages import show, show_json, some, tell
from jaxreg.cli.output import check_outputs, format_csv, staged
from jaxreg.cli.settings import Question, Source
from jaxreg.cli.training import Training, read_training
lazy from jaxreg.cli.report import render

MODEL, COEFFICIENTS, SCORES, REPORT = "model.json", "coefficients.csv", "cv.csv", "report.html"
_REPORT_SIGNATURE = re.compile(
    rb'<p>With jaxreg \S+ and jax [^<]*</p>\s*<pre><code id="command">jaxreg fit '
)


def _format_tables(result: jaxreg.CV) -> dict[str, bytes]:
    """Return the content of the CSV files, by file name."""
    tables = {
        COEFFICIENTS: result.best.to_frame().reset_index(allow_duplicates=True),
        SCORES: result.to_frame(),
    }
    return {
        name: format_csv(list(map(str, table.columns)), [column for _, column in table.items()])
        for name, table in tables.items()
    }


def _find_previous_outputs(output_directory: Path) -> set[str]:
    """Return the names of the files in `output_directory` that an earlier run wrote.

    A CSV file has no signature, so it must equal what the saved model beside it gives.
    """
    paths = {
        name: path
        for name in (MODEL, COEFFICIENTS, SCORES, REPORT)
        if (path := output_directory / name).is_file() and not path.is_symlink()
    }
    names = set()
    if REPORT in paths and _REPORT_SIGNATURE.search(paths[REPORT].read_bytes()):
        names.add(REPORT)
    if MODEL in paths:
        try:
            previous = jaxreg.load(paths[MODEL])
        except ValueError:
            return names
        names.add(MODEL)
        if isinstance(previous, jaxreg.CV) and previous.target_names is None:
            for name, content in _format_tables(previous).items():
                if name in paths and paths[name].read_bytes() == content:
                    names.add(name)
    return names


def _check_replaceable(outputs: list[Path], previous_names: set[str]) -> None:
    """Refuse to replace any of `outputs` that is not among an earlier run's files."""
    existing = [path for path in outputs if path.exists(follow_symlinks=False)]
    if foreign := [str(path) for path in existing if path.name not in previous_names]:
        raise ValueError(
            f"--out would replace {some(foreign)}, which jaxreg did not write, or which changed "
            f"or lost its {MODEL} since. Move or delete that, or choose another directory."
        )


def _save(result: jaxreg.CV, page: str | None, output_directory: Path) -> None:
    contents = _format_tables(result)
    if page is not None:
        contents[REPORT] = page.encode(errors="replace")
    previous_names = _find_previous_outputs(output_directory)  # it may change during a long fit
    _check_replaceable([output_directory / name for name in (MODEL, *contents)], previous_names)
    with staged(output_directory) as stage:
        result.save(stage / MODEL)
        for name, content in contents.items():
            jaxreg.write_atomically(stage / name, content)
    if page is None and previous_names >= {MODEL, REPORT}:
        (output_directory / REPORT).unlink()
        tell(f"Removed {output_directory / REPORT}, which described the replaced model.")


def _document(training: Training, result: jaxreg.CV, held_out: Any) -> dict[str, Any]:
    table = result.best.to_frame()[1:]
    return training.facts(result) | {
        "l1_ratio": result.l1_ratio,
        "gamma": result.gamma,
        "lambda_min": result.lambda_min,
        "lambda_1se": result.lambda_1se,
        "metric": result.metric,
        "score": result.mean[result.index_min],
        "se": result.se[result.index_min],
        "converged": result.converged,
        "held_out": held_out.metrics,
        "n_nonzero": result.best.n_nonzero,
        "intercept": result.best.intercept,
        "coefficients": (table if result.best.coef.ndim > 1 else table["coef"]).to_dict(),
    }


def run(
    source: Source,
    question: Question,
    search: dict[str, Any],
    out: Path | None,
    command: str | None,
    as_json: bool,
) -> None:
    """Cross-validate with the options in `search`. A report, if any, quotes the `command`."""
    with_report = out is not None and command is not None
    names = [MODEL, COEFFICIENTS, SCORES, *[REPORT] * with_report]
    written = [] if out is None else [out / name for name in names]
    if out is not None:
        check_outputs(written, [source.data])
        _check_replaceable(written, _find_previous_outputs(out))
    training = read_training(source, question)
    tell("Cross-validating")
    keep = with_report or as_json
    X, y = training.arguments
    warn_if_cache_is_not_private()
    result = jaxreg.cv(X, y, family=training.family, keep=keep, **training.options, **search)
    held_out, page = jaxreg.evaluate(result) if keep else None, None
    if with_report:
        page = render(training, result, held_out, source.data, command or "")
    if out is not None:
        _save(result, page, out)
    if as_json:
        show_json(_document(training, result, held_out) | {"files": list(map(str, written))})
    else:
        show("\n".join([*training.describe(result), "", str(result)]))
    if written:
        tell(f"Wrote {', '.join(file.name for file in written)} in {out}")
    else:
        tell("Nothing was saved. Add --out FOLDER for the model and a report.")
