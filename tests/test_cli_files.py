"""A file as people save it gives the clean file's result, or a message that names the cause."""

import csv
import gzip
import io
import re
import unicodedata
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxreg
from jaxreg.cli.settings import Question, Source
from jaxreg.cli.training import read_training
from tests.cli_support import fitted, homes, predicted, refuse, succeed, workspace  # noqa: F401

HOMES = homes()
CLEAN = HOMES.to_csv(index=False, lineterminator="\n")
LINES = CLEAN.splitlines()
KOREAN = {"area": "면적", "tax": "세금", "town": "지역", "garden": "정원", "price": "가격"}
KOREAN |= {"Bonn": "대구", "Kiel": "부산", "Ulm": "서울"}


def as_csv(table=HOMES, **options):
    return table.to_csv(**{"index": False, "lineterminator": "\n"} | options)


def with_line(number, *lines):
    return "\n".join([*LINES[: number - 1], *lines, *LINES[number - 1 :], ""])


def with_cell(column, row, value):
    """Return the table as CSV, with one cell typed anew in the file's `row`."""
    table = HOMES.astype(object)
    table.loc[row - 2, column] = value
    return as_csv(table)


def taxes(spell):
    return HOMES.assign(tax=HOMES["tax"].map(spell))


def european(number, thousands):
    return f"{number:_.1f}".replace(".", ",").replace("_", thousands)


def workbook(*sheets, **options):
    content = io.BytesIO()
    with pd.ExcelWriter(content, engine="openpyxl") as book:
        for number, sheet in enumerate(sheets):
            sheet.to_excel(book, sheet_name=f"part {number}", **{"index": False} | options)
    return content.getvalue()


def renamed(text, words):
    return re.sub("|".join(words), lambda found: words[found[0]], text)


def save(content, name="data.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def read(content, target="y", categorical=None, **options):
    source = Source(Path(save(content)), **options)
    return read_training(source, Question(target, categorical=categorical))


def column(cells, delimiter=",", beside=1, **options):
    """Return what becomes of a column of `cells`."""
    table = pd.DataFrame({"x": cells, "z": beside * np.arange(len(cells))[::-1]})
    content = as_csv(table.assign(y=range(len(cells))), sep=delimiter)
    return [None if pd.isna(x) else x for x in read(content, **options).table["x"]]


@pytest.fixture(scope="module")
def expected():
    return jaxreg.cv(HOMES, "price", missing="drop")


SAVED = {
    "clean": lambda: CLEAN,
    "tabs": lambda: as_csv(sep="\t"),
    "bars": lambda: as_csv(sep="|"),
    "semicolons": lambda: as_csv(sep=";"),
    "decimal commas": lambda: as_csv(sep=";", decimal=","),
    "decimal commas in quotes": lambda: as_csv(decimal=","),
    "thousands commas": lambda: as_csv(taxes("{:,.1f}".format)),
    "thousands points": lambda: as_csv(taxes(lambda x: european(x, ".")), sep=";", decimal=","),
    "thousands spaces": lambda: as_csv(taxes(lambda x: european(x, "\xa0")), sep=";", decimal=","),
    "currency": lambda: as_csv(taxes("${:,.2f}".format)),
    "exponents": lambda: as_csv(float_format="%.6E"),
    "gzip": lambda: gzip.compress(CLEAN.encode()),
    "gzip of tabs": lambda: gzip.compress(as_csv(sep="\t").encode()),
    "parquet": lambda: HOMES.to_parquet(),
    "parquet with categories": lambda: HOMES.astype({"town": "category"}).to_parquet(),
    "parquet with an index": lambda: HOMES.set_axis(np.arange(100) ** 2).to_parquet(),
    "xlsx": lambda: workbook(HOMES),
    "xlsx with margins and an index": lambda: workbook(HOMES, startrow=3, startcol=2, index=True),
    "xlsx after notes": lambda: workbook(pd.DataFrame({"Notes": ["From the survey"]}), HOMES),
    "xlsx with NA": lambda: workbook(HOMES, na_rep="NA"),
    "xlsx with numbers as text": lambda: workbook(taxes(str)),
    "byte-order mark": lambda: CLEAN.encode("utf-8-sig"),
    "utf-16": lambda: as_csv(sep="\t", lineterminator="\r\n").encode("utf-16"),
    "utf-16, big-endian": lambda: ("\ufeff" + CLEAN).encode("utf-16-be"),
    "utf-16 without a mark": lambda: CLEAN.encode("utf-16-le"),
    "windows line ends": lambda: CLEAN.replace("\n", "\r\n"),
    "old mac line ends": lambda: CLEAN.replace("\n", "\r"),
    "doubled line ends": lambda: CLEAN.replace("\n", "\r\r\n"),
    "no last line end": lambda: CLEAN.rstrip(),
    "title": lambda: with_line(1, "Homes sold, by town", ""),
    "title with commas": lambda: with_line(1, "Homes, sold, in Bonn, Kiel and Ulm"),
    "title as wide as the table": lambda: with_line(1, "Homes, 2024, Bonn, Kiel, Ulm", ""),
    "padded title": lambda: with_line(1, "Homes,,,,", "Exported,2024-05-01,,,", ",,,,"),
    "title above semicolons": lambda: "Homes, 2024\n\n" + as_csv(sep=";", decimal=","),
    "group names": lambda: with_line(1, "Size,,Place,,"),
    "separator line": lambda: "sep=;\n" + as_csv(sep=";"),
    "blank lines": lambda: with_line(9, "", "   ") + "\n\n",
    "rows of separators": lambda: CLEAN + ",,,,\n,,,,\n",
    "separator after each line": lambda: CLEAN.replace("\n", ",\n"),
    "separator after each row": lambda: CLEAN.replace("\n", ",\n").replace("price,", "price"),
    "pandas index": lambda: as_csv(index=True),
    "pandas index saved twice": lambda: as_csv(HOMES.reset_index(names="Unnamed: 0"), index=True),
    "R row names": lambda: as_csv(index=True, index_label=False, sep="\t"),
    "spaces around names": lambda: as_csv(HOMES.rename(columns=" {} ".format)),
    "spaces around cells": lambda: CLEAN.replace(",", " , "),
    "spaces around one level": lambda: CLEAN.replace("Ulm", " Ulm ", 1),
    "all in quotes": lambda: as_csv(quoting=csv.QUOTE_ALL),
    "spaces before quotes": lambda: as_csv(quoting=csv.QUOTE_ALL).replace(",", ", "),
    **{
        f"missing as {spelling}": lambda spelling=spelling: as_csv(na_rep=spelling)
        for spelling in ("NA", "N/A", "n/a", "NaN", "NULL", "None", "#N/A", "?", ".", "-", " ")
    },
}


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_model_and_predictions(way, expected):
    file = save(SAVED[way]())
    succeed("fit", file, "--target", "price", "--out", "out", "--no-report")
    result = jaxreg.load("out/model.json")
    assert (result.n_rows, result.n_dropped) == (97, 3)
    assert result.feature_names == expected.feature_names
    assert_allclose(result.best.coef, expected.best.coef, rtol=1e-9)
    answer = predicted("out/model.json", file).iloc[:, -1]
    assert answer.isna().tolist() == HOMES.isna().any(axis=1).tolist()
    assert_allclose(answer.dropna(), expected.predict(HOMES.dropna()), rtol=1e-9)


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp949", KOREAN),
        ("utf-16", KOREAN),
        (
            "cp932",
            {"area": "面積", "tax": "税金", "town": "地域", "Ulm": "東京", "Kiel": "さいたま"},
        ),
        ("cp1251", {"area": "площадь", "tax": "налог", "town": "город", "Ulm": "Москва"}),
        ("cp1252", {"area": "Größe", "Ulm": "München", "Kiel": "Düsseldorf"}),
    ],
)
def test_code_pages_are_detected(encoding, words):
    text, target = renamed(CLEAN, words), words.get("price", "price")
    found, clean = read(text.encode(encoding), target), read(text, target)
    pd.testing.assert_frame_equal(found.table, clean.table)
    assert (encoding in "".join(found.remarks)) == (encoding != "utf-16")


def test_detected_code_page_is_named_so_that_a_wrong_one_can_be_overruled():
    """These few German words are detected as Big5 by chardet 7.9."""
    text = renamed(CLEAN, {"area": "Fläche", "tax": "Gebühr", "Ulm": "Köln", "Kiel": "Genève"})
    detected = read(text.encode("cp1252"), "price")
    assert f"which gives {detected.table.columns[0]!r}; --encoding" in detected.remarks[0]
    actual = read(text.encode("cp1252"), "price", encoding="cp1252")
    pd.testing.assert_frame_equal(actual.table, read(text, "price").table)


def test_the_encoding_can_be_overruled():
    file = save(CLEAN.replace("Ulm", "Łódź").encode("cp1250"))
    assert "town[Łódź]" in fitted(file, "--target", "price", "--encoding", "cp1250")["coefficients"]
    for encoding, cause in (("utf-8", "can't decode byte"), ("cp12", "unknown encoding")):
        assert cause in refuse("fit", file, "--target", "price", "--encoding", encoding)


def test_accents_are_one_level_however_they_are_stored():
    text = CLEAN.replace("Ulm", unicodedata.normalize("NFD", "Köln"), 3).replace("Ulm", "Köln")
    assert set(read(text, "price").table["town"].dropna()) == {"Bonn", "Kiel", "Köln"}


@pytest.mark.parametrize(
    ("lines", "remark"),
    [
        ([*LINES[:9], ",,,,", *LINES[9:]], None),
        ([*LINES, "Total,1,,,2"], "labelled 'Total'"),
        ([*LINES, "{area},{tax},,,{price}".format(**HOMES.sum(numeric_only=True))], "sums"),
    ],
)
def test_empty_rows_and_totals_are_no_data(lines, remark, expected):
    found = fitted(save("\n".join(lines)), "--target", "price")
    assert (found["n_rows"], found["n_dropped"]) == (97, 3)
    assert found["lambda_min"] == pytest.approx(expected.lambda_min)
    assert remark in found["remarks"][0] if remark else not found["remarks"]


@pytest.mark.parametrize(
    ("cells", "options", "values"),
    [
        (["1.234", "2.345", "3"], {}, [1.234, 2.345, 3]),
        (["1.234", "2.5", "3"], {"delimiter": ";"}, [1.234, 2.5, 3]),
        (["1.234", "2,5", "3"], {"delimiter": ";"}, [1234, 2.5, 3]),
        (["1.234", "2.345", "3"], {"delimiter": ";", "decimal": ","}, [1234, 2345, 3]),
        (["1.234", "2.345", "3"], {"delimiter": ";", "decimal": "."}, [1.234, 2.345, 3]),
        (["1,234", "2,345", "3"], {"beside": 0.5}, [1234, 2345, 3]),
        (["1,234", "1,000,000", "3"], {}, [1234, 1e6, 3]),
        (["12%", "0", "-1.5 %"], {}, [0.12, 0, -0.015]),
        (["-$5", "$1,200.50", "7"], {}, [-5, 1200.5, 7]),
        (["($1,200.50)", "1,23,456", "3"], {}, [-1200.5, 123456, 3]),
        (["+1", "\u22122", " 3 "], {}, [1, -2, 3]),
        (["1", "-999", "3"], {"na": "-999"}, [1, None, 3]),
        (["TRUE", "false", ""], {}, [True, False, None]),
        (["None", "Brick", "Brick", "NA"], {}, ["None", "Brick", "Brick", None]),
        (["EU", "NA", "EU"], {}, ["EU", "NA", "EU"]),
        (["?", "b", "b"], {"na": ""}, ["?", "b", "b"]),
        (["WD ", "COD", "WD", "WD "], {}, ["WD ", "COD", "WD ", "WD "]),
        (["a\nb", "c", "c"], {}, ["a\nb", "c", "c"]),
        (["1", "2", "3+"], {"categorical": ["x"]}, ["1", "2", "3+"]),
        (["01", "2.0", ""], {"categorical": ["x"]}, [1, 2, None]),
    ],
)
def test_cells(cells, options, values):
    assert column(cells, **options) == values


def test_a_stored_number_among_text_is_not_read_as_thousands():
    table = pd.DataFrame({"x": [1.234, "n/a", 2], "z": ["1,5", "2,5", "3,5"], "y": [1, 2, 3]})
    found = read(workbook(table)).table
    assert found.loc[2].tolist() == [1.234, 1.5, 1]


def test_none_is_a_level_beside_a_column_that_holds_nothing_else():
    table = pd.DataFrame({"x": ["None", "Brick"] * 2, "pool": "None", "y": range(4)})
    assert read(as_csv(table)).holes == {}


def test_a_cell_merged_across_rows_belongs_to_each():
    table = pd.DataFrame({"x": [*"aabb"], "z": [1, 2, 1, 3], "y": [1, 2, 3, 4]})
    found = read(workbook(table.set_index(["x", "z"]), index=True)).table
    assert found["x"].tolist() == [*"aabb"]


@pytest.mark.parametrize(
    "text", ["a\u22122", "é", "14 ℃ № µ ㎡", "👩\u200d🎨✅", "\x1b[31ma", "Ã©"]
)
def test_utf_8_is_never_taken_for_a_code_page(text):
    assert column([text, text, "a", "b"]) == [text, text, "a", "b"]


def test_a_table_past_the_sample_and_the_first_block_is_read_whole():
    x = np.arange(400_000) / 8
    text = as_csv(pd.DataFrame({"x": x, "y": -x}))
    assert np.array_equal(read(text).table, np.column_stack([x, -x]))
    assert read(text + "NA,1\n").holes == {"x": 1}
    with pytest.raises(ValueError, match="'x' has '12O' in row 400002"):
        read(text + "12O,1\n")


def far_cell():
    book, content = openpyxl.Workbook(), io.BytesIO()
    book.active["A1"] = book.active["XFD1048576"] = "price"
    book.save(content)
    return content.getvalue()


def archive():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as packed:
        packed.writestr("data.csv", CLEAN)
    return content.getvalue()


REFUSED = {
    "'tax' has '12O' in row 30, which is not a number": lambda: with_cell("tax", 30, "12O"),
    "'tax' has '12O' in row 33": lambda: (
        "Homes\n\n" + with_cell("tax", 30, "12O").replace("\n", "\n\n", 1)
    ),
    "'tax' has '12O' in row 8": lambda: workbook(
        HOMES.assign(tax=[1, 2, 3, "12O"] + [4] * 96), startrow=3
    ),
    "'price' has '3,5' in row 2": lambda: with_cell("price", 2, "3,5"),
    "'tax' has '5%' in row 4": lambda: with_cell("tax", 4, "5%"),
    "'tax' has 'inf' in row 9, which is infinite": lambda: with_cell("tax", 9, "inf"),
    "'tax' has '<LOD' in row 2": lambda: as_csv(taxes(lambda x: x if x > 8000 else "<LOD")),
    "'tax' has the unit 'EUR'": lambda: as_csv(taxes("{} EUR".format)),
    "'area' has 'm2' in row 2.*units": lambda: with_line(2, "m2,EUR,,,EUR"),
    "'town' has 'ULM' in row 12 and 'Ulm'": lambda: with_cell("town", 12, "ULM"),
    "'1.500' in row 2, which is 1.5 or 1500.*--decimal": lambda: "x;price\n1.500;1\n2.250;2\n",
    "'1.234' in row 2, which is 1.234 or 1234": lambda: "x;price\n1.234;0.5\n2.345;1.5\n",
    "'1,500' in row 2, which is 1500 or 1.5.*--decimal": lambda: 'x,price\n"1,500",1\n3,2\n',
    "'2.500' in row 2, which is 2.5 or 2500": lambda: 'x,price\n"1,2",2.500\n"2,3",1.250\n',
    "Row 20 has 6 fields, but the header in row 1 has 5": lambda: with_line(20, "1,5,2,Ulm,no,3"),
    "Row 102 has 2 fields": lambda: CLEAN + "61.5,70",
    "Row 20 has a quotation mark": lambda: with_line(20, '1,2,Ulm,no,"3'),
    "2 columns named 'area'": lambda: CLEAN.replace("tax", "area"),
    "needs a row of names": lambda: as_csv(header=False),
    "separated by commas": lambda: as_csv(sep=" "),
    "0 rows below its header": lambda: LINES[0],
    "file is empty": lambda: "",
    "is not CSV": lambda: np.random.default_rng(0).bytes(5000),
    "gzip file is damaged": lambda: gzip.compress(CLEAN.encode())[:-30],
    "Parquet file is damaged": lambda: HOMES.to_parquet()[:-30],
    "damaged or locked workbook": lambda: workbook(HOMES)[:-30],
    "another kind of archive": archive,
    "XFD1048576.*limit is 200,000,000": far_cell,
    "expands past its limit": lambda: gzip.compress(b"0" * 2**20) * 300,
    "200,001 columns, and the limit is 200,000": lambda: "x," * 200_000 + "price\n",
    "'x' has 1,001 different values.*limit is 1,000": lambda: (
        "x,price\n" + "".join(f"level {k % 1001},{k}\n" for k in range(3000))
    ),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_doubtful_file_is_refused_with_its_cause(cause):
    error = refuse("fit", save(REFUSED[cause]()), "--target", "price", "--out", "out")
    assert re.search(cause, error)
    assert error.count("\n") == 1
    assert not Path("out").exists()


def test_a_file_past_the_size_limit_is_refused_unread(monkeypatch):
    monkeypatch.setattr("jaxreg.cli.reading.files.MOST_BYTES", 1000)
    assert "bytes, and the limit is 1,000" in refuse("fit", save(CLEAN), "--target", "price")


def test_the_sheet_and_the_header_can_be_chosen():
    content = workbook(HOMES[:20], HOMES)
    assert "--sheet" in read(content, "price").remarks[0]
    assert len(read(content, "price", sheet="part 1").table) == 100
    with pytest.raises(ValueError, match="nearest sheets are 'part"):
        read(content, "price", sheet="part 7")
    assert len(read(with_line(1, "a,b,c,d,e"), "price", header_row=2).table) == 100
