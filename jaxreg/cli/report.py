"""report.html: one page that needs no other file, no network and no script."""

import hashlib
import io
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import resources
from pathlib import Path
from typing import Any

import jax
import jinja2
import matplotlib.style
from matplotlib.figure import Figure

import jaxreg
from jaxreg.cli.training import Training

MOST_ROWS = 1000  # of a table
WIDE, NARROW = (8.5, 4.4), (4.6, 4.2)
# Text stays text, so that the browser finds a font for every script.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "jaxreg", "font.family": "sans-serif"}
_NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])


def _figure(plot: Callable[..., Any], size: tuple[float, float]) -> str:
    """Return a result's own plot as an SVG element, in which matplotlib has escaped the text."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        figure, drawing = Figure(size, layout="constrained"), io.StringIO()
        ax = plot(ax=figure.subplots())
        if ax.get_xscale() == "log":  # minor ticks and typeset powers are slow to draw
            ax.minorticks_off()
            ax.xaxis.set_major_formatter("{x:g}")
        figure.savefig(drawing, format="svg", metadata=_NO_METADATA)
    svg = drawing.getvalue()
    return svg[svg.index("<svg") :]


def _figures(result: jaxreg.CV, held_out: Any) -> dict[str, str]:
    kind = "predicted" if result.classes is None else "roc"
    plots = {"curve": result.plot, "path": result.path.plot}
    if len(result.curves) > 1:
        plots["grid"] = result.plot_grid
    figures = {name: _figure(plot, WIDE) for name, plot in plots.items()}
    return figures | {"held_out": _figure(partial(held_out.plot, kind=kind), NARROW)}


def _digest(file: Path) -> str | None:
    if not file.is_file():  # a pipe cannot be read again
        return None
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _number(value: Any) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"


def render(training: Training, result: jaxreg.CV, held_out: Any, data: Path, command: str) -> str:
    """Return the page for a `result` and the evaluation of its `held_out` predictions."""
    with ThreadPoolExecutor(1) as pool:
        digest = pool.submit(_digest, data)
        figures = _figures(result, held_out)
    best, simpler = result.best.to_frame(), result.best_1se.to_frame()
    classes = [f" ({label})" for label in best.columns] if best.shape[1] > 1 else [""]
    names = (f"{name}{label}" for name in best.index for label in classes)
    rows = list(zip(names, best.to_numpy().ravel(), simpler.to_numpy().ravel(), strict=True))
    intercepts, rows = rows[: len(classes)], rows[len(classes) :]
    pages = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    pages.filters["number"] = _number
    template = resources.files("jaxreg.cli").joinpath("report.html").read_text("utf-8")
    return pages.from_string(template).render(
        training=training,
        result=result,
        held_out=held_out,
        classifies=result.classes is not None,
        figures=figures,
        coefficients=[*intercepts, *(row for row in rows if row[1] or row[2])],
        zeros=[name for name, *values in rows if not any(values)],
        most_rows=MOST_ROWS,
        file=data.name,
        digest=digest.result(),
        command=command,
        versions=f"jaxreg {jaxreg.__version__} and jax {jax.__version__}",
    )
