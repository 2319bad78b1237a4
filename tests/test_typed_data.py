"""Category order, numbers and text keep their meaning in every table and file format."""

import io
import json
import re
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import jaxreg
from jaxreg.cli.settings import Question, Source
from jaxreg.cli.training import read_training
from tests.cli_support import predicted, refuse, succeed, workspace  # noqa: F401

LEVELS = ["low", "mid", "high"]
TREND_FORMULA = "y ~ C(dose, contr.poly)"
ODS_CONTENT = """<office:document-content
 xmlns:office="urn:oasis:names:tc:opendocument:xmlns:office:1.0"
 xmlns:table="urn:oasis:names:tc:opendocument:xmlns:table:1.0"
 xmlns:text="urn:oasis:names:tc:opendocument:xmlns:text:1.0"><office:body><office:spreadsheet>\
<table:table table:name="data">{}<table:table-row table:number-rows-repeated="1048000">\
<table:table-cell table:number-columns-repeated="16384"/></table:table-row></table:table>\
</office:spreadsheet></office:body></office:document-content>"""


@pytest.fixture
def model_path():
    """Save a model that predicts 10 * area."""
    area = np.linspace(1, 9, 30)
    jaxreg.ols({"area": area, "price": 10 * area}, "price").save("model.json")
    return "model.json"


def make_doses(ordered=True):
    dose = pd.Categorical(np.resize(["mid", "high", "low"], 30), LEVELS, ordered=ordered)
    return pd.DataFrame({"dose": dose, "y": 2.0 * dose.codes + np.sin(np.arange(30))})


def read_table(path):
    return read_training(Source(Path(path)), Question("y")).table


def write_xlsx(rows, replacements=(), styled_cell=None):
    """Write a workbook with openpyxl, then apply regular expressions to its XML."""
    book, content = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    if styled_cell:
        book.active[styled_cell].number_format = "0.00"
    book.save(content)
    with zipfile.ZipFile(content) as source, zipfile.ZipFile("data.xlsx", "w") as archive:
        for name in source.namelist():
            xml = source.read(name).decode()
            for pattern, replacement in replacements:
                xml = re.sub(pattern, replacement, xml)
            archive.writestr(name, xml)
    return "data.xlsx"


def format_ods_cell(value, attributes=""):
    if isinstance(value, str) and value.startswith("<"):
        return value
    kind = '"string"' if isinstance(value, str) else f'"float" office:value="{value}"'
    start = f"<table:table-cell office:value-type={kind} {attributes}>"
    return f"{start}<text:p>{value}</text:p></table:table-cell>"


def write_ods(rows):
    cells = ("".join(map(format_ods_cell, row)) for row in rows)
    xml = "".join(f"<table:table-row>{row}</table:table-row>" for row in cells)
    with zipfile.ZipFile("data.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", ODS_CONTENT.format(xml))
    return "data.ods"


CONVERSIONS = {
    "arrow": lambda: pa.Table.from_pandas(make_doses()),
    "arrow, unordered": lambda: pa.Table.from_pandas(make_doses(ordered=False)),
    "arrow without metadata": lambda: pa.table(dict(make_doses())),
    "arrow in chunks": lambda: pa.Table.from_batches(pa.table(make_doses()).to_batches(7)),
    "pandas with arrow types": lambda: pa.table(make_doses()).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda: pl.from_pandas(make_doses()).cast({"dose": pl.Enum(LEVELS)}),
    "polars to arrow": lambda: CONVERSIONS["polars"]().to_arrow(),
    "parquet": lambda: pq.read_table(io.BytesIO(make_doses().to_parquet())),
}


@pytest.mark.parametrize("conversion", CONVERSIONS)
def test_category_order_survives_conversion(conversion):
    means = make_doses().groupby("dose")["y"].mean()
    model = jaxreg.ols(TREND_FORMULA, CONVERSIONS[conversion]())
    assert model.inputs["dose"] == LEVELS
    assert_allclose(model.coef[0], (means["high"] - means["low"]) / np.sqrt(2))


def test_dictionary_encoding_declares_no_order():
    table = pa.table({"dose": pa.array([*"bca"] * 3).dictionary_encode(), "y": np.arange(9.0)})
    assert jaxreg.ols(table, "y").inputs["dose"] == [*"abc"]
    pq.write_table(table, "data.parquet")
    assert read_table("data.parquet")["dose"].cat.categories.tolist() == [*"abc"]


@pytest.mark.parametrize("writer", ["pandas", "pandas, unordered", "polars"])
def test_command_line_keeps_the_category_order_of_parquet(writer):
    table = make_doses(ordered=writer != "pandas, unordered")
    table.loc[4, "dose"] = None
    if writer == "polars":
        pl.from_pandas(table).cast({"dose": pl.Enum(LEVELS)}).write_parquet("data.parquet")
    else:
        table.to_parquet("data.parquet", row_group_size=2)
    output = succeed("summary", "data.parquet", "--formula", TREND_FORMULA, "--json").stdout
    actual = [row["coef"] for row in json.loads(output)["table"]][1:]
    assert_allclose(actual, jaxreg.ols(TREND_FORMULA, table.dropna()).coef)


@pytest.mark.parametrize("options", [(), ("--decimal", ",")])
def test_parquet_decimal_is_a_number(model_path, options):
    area = pa.array([Decimal("1.500"), Decimal("2.250"), None], pa.decimal128(9, 3))
    pq.write_table(pa.table({"area": area, "floors": ["1,2", "3", "4"]}), "new.parquet")
    actual = predicted(model_path, "new.parquet", *options)["prediction"]
    assert_allclose(actual, [15, 22.5, np.nan])


@pytest.mark.parametrize("delimiter", [",", "\t", "|"])
@pytest.mark.parametrize("unused_cell", ["1,2", "1.2", "1.234,5", "x"])
def test_unused_column_does_not_change_the_decimal_mark(model_path, delimiter, unused_cell):
    table = pd.DataFrame({"area": ["1.500", "2.250"], "floors": [unused_cell, "3"]})
    table.to_csv("new.txt", sep=delimiter, index=False)
    run = succeed("predict", model_path, "new.txt", "--json")
    assert_allclose(json.loads(run.stdout)["prediction"], [15, 22.5])
    assert ("--decimal" in run.stderr) == ("," in unused_cell)


@pytest.mark.parametrize("delimiter", [",", "\t", ";"])
def test_ambiguous_column_beside_decimal_commas_needs_the_option(delimiter):
    table = pd.DataFrame({"x": ["1.500", "2.250", "3"], "z": ["1,2", "3", "4"], "y": [1, 2, 4]})
    table.to_csv("data.txt", sep=delimiter, index=False)
    assert "1.5 or 1500. Give the decimal mark" in refuse("fit", "data.txt", "--target", "y")
    source = Source(Path("data.txt"), decimal=",")
    assert read_training(source, Question("y")).table["x"].tolist() == [1500, 2250, 3]


def test_each_column_shows_its_own_decimal_mark():
    Path("data.txt").write_text("x\tz\ty\n1.500\t1,500\t1\n2.25\t2,25\t2\n3\t3\t4\n")
    assert read_table("data.txt")[["x", "z"]].T.to_numpy().tolist() == [[1.5, 2.25, 3]] * 2


FORMULA_ROWS = [["x", "z", "y"], *([k, f"=A{k + 1}*2", k * k] for k in range(1, 5))]
EMPTY_VALUE = r"<v ?/>|<v></v>"


@pytest.mark.parametrize("placeholder", ["", "<v/>", "<v>0</v>"])
def test_uncalculated_formulas_are_refused(model_path, placeholder):
    path = write_xlsx(FORMULA_ROWS, [(EMPTY_VALUE, placeholder)])
    for arguments in (("fit", path, "--target", "y"), ("predict", model_path, path)):
        assert "never calculated: cell B2" in refuse(*arguments)


def test_calculated_formulas_are_read_even_if_zero():
    path = write_xlsx(FORMULA_ROWS, [(EMPTY_VALUE, "<v>0</v>"), ('fullCalcOnLoad="1"', "")])
    training = read_training(Source(Path(path)), Question(formula="y ~ z"))
    assert training.table["z"].tolist() == [0] * 4
    path = write_xlsx(FORMULA_ROWS, [(rf"<f>A(\d)\*2</f>({EMPTY_VALUE})", r"<f>1</f><v>\1</v>")])
    assert read_table(path)["z"].tolist() == [2, 3, 4, 5]


@pytest.mark.parametrize(
    "options",
    [{"styled_cell": "XFD1048576"}, {"replacements": [('ref="A1:B4"', 'ref="A1:XFD1048576"')]}],
)
def test_sheet_that_declares_a_huge_empty_range_is_read(options):
    rows = [[1, 2], [2, 5], [3, 7]]
    assert read_table(write_xlsx([["x", "y"], *rows], **options)).to_numpy().tolist() == rows


def test_ods_is_read_with_its_merged_cells():
    merged = format_ods_cell("a", 'table:number-rows-spanned="2"')
    rows = [[merged, 1.5, 1], ["<table:covered-table-cell/>", 2.125, 2], ["b", 3, 4]]
    table = read_table(write_ods([["group", "x", "y"], *rows]))
    assert table.to_numpy().tolist() == [["a", 1.5, 1], ["a", 2.125, 2], ["b", 3, 4]]


def test_uncalculated_ods_formula_is_refused():
    path = write_ods([["x", "y"], [1, 2], [2, '<table:table-cell table:formula="of:=1+1"/>']])
    assert "never calculated: cell B3" in refuse("fit", path, "--target", "y")


@pytest.mark.parametrize(
    ("encoding", "towns"),
    [
        ("cp1252", ["São Paulo"]),
        ("cp1252", ["München", "Düsseldorf"]),
        ("cp1250", ["Łódź", "Gdańsk", "Białystok"]),
        ("cp1253", ["Αθήνα", "Πάτρα"]),
        ("gb18030", ["北京", "上海"]),
        ("utf-8", ["Bonn"] * 40_000 + ["Köln"]),
    ],
)
def test_text_is_written_back_unchanged(model_path, encoding, towns):
    text = "town,area\n" + "".join(f"{town},2\n" for town in towns)
    Path("new.csv").write_bytes(text.encode(encoding))
    assert predicted(model_path, "new.csv")["town"].tolist() == towns
