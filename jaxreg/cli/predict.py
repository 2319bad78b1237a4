"""`jaxreg predict`."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import jaxreg
from jaxreg.cli.messages import counted, nearest, quoted, some, tell
from jaxreg.cli.output import check_outputs, csv_blocks, write_csv
from jaxreg.cli.reading.columns import as_frame, describe_cell, known_columns
from jaxreg.cli.reading.files import read_sheet
from jaxreg.cli.reading.numbers import Notation
from jaxreg.cli.reading.sheet import Sheet, tidy
from jaxreg.cli.settings import Source

_OTHER_FORMATS = {".xlsx", ".xls", ".ods", ".parquet", ".gz", ".tsv", ".json"}


def _load(file: Path) -> Any:
    result = jaxreg.load(file)
    model = result.model if isinstance(result, jaxreg.Tuned) else result
    if isinstance(model, jaxreg.Path | jaxreg.Stability):
        raise ValueError(
            f"{str(file)!r} holds a {type(model).__name__}, which is not one model. Save the "
            "result of fit or cv, or one model of a path."
        )
    return model


def _read_inputs(sheet: Sheet, source: Source, model: Any, skip_new: bool) -> pd.DataFrame:
    """Return the columns that the model reads, and tell which rows have holes in them."""
    columns, new = known_columns(sheet, model, Notation.of(sheet, source))
    if respelt := sorted(set(map(tidy, columns)).difference(sheet.names)):
        tell(f"Found {some(respelt)} in another letter case.")
    new = {name: rows for name, rows in new.items() if rows.any()}
    if new and not skip_new:
        name, rows = next(iter(new.items()))
        place = sheet.find([name])[name]
        typed = str(sheet.columns[place][int(rows.argmax())])
        raise ValueError(
            f"{describe_cell(sheet, place, rows)}, which the model has not seen. "
            f"{nearest(typed, model.inputs[name], 'levels')} --skip-new-levels leaves such rows "
            "without a prediction."
        )
    table = as_frame(columns, sheet.rows)
    holes = table.isna()
    if count := int(holes.any(axis=1).sum()):
        cause = "a missing value" + " or a new level" * bool(new)
        tell(
            f"No prediction for {count:,} of {counted(len(table), 'row')}, for {cause} in "
            f"{some(table.columns[holes.any()])}."
        )
    return table


def _predictions(model: Any, table: pd.DataFrame, threshold: float | None) -> dict[str, np.ndarray]:
    """Return the new columns for complete rows. The prediction is the last."""
    values = model.predict(table)
    if model.classes is None:
        names = [f"prediction[{name}]" for name in model.target_names or ()] or ["prediction"]
        return dict(zip(names, values.reshape(len(table), len(names)).T, strict=True))
    labels = model.classify(table, *[threshold] * (threshold is not None))
    if values.ndim == 1:
        return {"predicted_class": labels, "prediction": values}
    names = [f"probability[{label}]" for label in model.classes.tolist()]
    return dict(zip(names, values.T, strict=True)) | {"prediction": labels}


def _in_every_row(values: np.ndarray, complete: np.ndarray) -> np.ndarray:
    whole = np.full(len(complete), None, object)
    whole[complete] = values.tolist()
    return whole


def _unused(name: str, taken: list[str]) -> str:
    return _unused(f"new_{name}", taken) if name in taken else name


def _write(sheet: Sheet, added: dict[str, np.ndarray], out: Path | None, as_json: bool) -> None:
    """Write the sheet and the `added` columns as CSV, or those alone as JSON."""
    if out is not None:
        out.parent.mkdir(parents=True, exist_ok=True)
    names = [*sheet.names, *(_unused(name, sheet.names) for name in added)]
    columns = [*sheet.columns, *added.values()]
    if as_json:
        text = json.dumps({name: values.tolist() for name, values in added.items()}) + "\n"
        if out is None:
            sys.stdout.write(text)
        else:
            jaxreg.write_atomically(out, text.encode())
    elif out is None:
        sys.stdout.buffer.writelines(csv_blocks(names, columns))
    else:
        write_csv(out, names, columns)
    sys.stdout.flush()


def run(
    file: Path,
    source: Source,
    out: Path | None,
    threshold: float | None,
    skip_new: bool,
    as_json: bool,
) -> None:
    """Write every row of the data, followed by its prediction."""
    file = file / "model.json" if file.is_dir() else file
    if out is not None:
        check_outputs([out], [file, source.data])
        if out.suffix.lower() in _OTHER_FORMATS - ({".json"} if as_json else set()):
            raise ValueError(f"The predictions are CSV, so --out cannot end in {out.suffix}.")
    model = _load(file)
    if threshold is not None and model.classes is None:
        raise ValueError("--threshold needs a model of classes, and this one predicts numbers.")
    sheet = read_sheet(source, verbatim=True)
    table = _read_inputs(sheet, source, model, skip_new)
    complete = table.notna().all(axis=1).to_numpy()
    added = _predictions(model, table if complete.all() else table[complete], threshold)
    added = {name: _in_every_row(values, complete) for name, values in added.items()}
    if model.positive_class is not None:
        tell(f"The prediction is the probability of the class {quoted(model.positive_class)}.")
    elif model.response_name is not None:
        tell(f"The prediction is of {model.response_name}.")
    _write(sheet, added, out, as_json)
    if out is not None:
        tell(f"Wrote {counted(len(table), 'row')} to {out}")
