"""The manual's code runs, its links lead somewhere, and its reference matches the package.

`python -m tests.test_docs` redraws the README's picture.
"""

import ast
import dataclasses
import inspect
import json
import re
import shlex
from pathlib import Path

import pytest
from matplotlib import pyplot

import jaxreg
from jaxreg.autodiff import functions
from jaxreg.models import job
from jaxreg.stats import regressions
from tests.cli_support import homes, succeed, workspace  # noqa: F401

ROOT = Path(__file__).parents[1]
PAGES = {page.stem: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
TEXTS = {name: page.read_text(encoding="utf-8") for name, page in PAGES.items()}
REFERENCE = TEXTS["reference"]


def snippets(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", TEXTS[page], re.S | re.M)


def commands(page):
    lines = "".join(snippets(page, "sh")).splitlines()
    return [shlex.split(line)[1:] for line in lines if line.startswith("jaxreg ")]


def run_python(page):
    names = {}
    for number, code in enumerate(snippets(page, "python"), 1):
        exec(compile(code, f"{page}.md, snippet {number}", "exec"), names)
    return names


@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page, "python")])
def test_python_snippets(page):
    names = run_python(page)
    pyplot.close("all")
    assert "result" not in names or names["result"].converged
    assert page != "estimators" or names["search"].best_score_ > 0.4


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_shell_snippets(page):
    homes().to_csv("homes.csv", index=False)
    homes().drop(columns="price").to_csv("new.csv", index=False)
    for words in commands(page):
        succeed(*words)
        assert "--out" not in words or Path(words[words.index("--out") + 1]).exists()


@pytest.mark.parametrize("page", PAGES)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", TEXTS[page]):
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", TEXTS[target.stem], re.M)
            plain = [re.sub(r"\(.*?\.md.*?\)|[^\w -]", "", each.lower()) for each in headings]
            assert anchor in [each.replace(" ", "-") for each in plain], f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\(docs/(\w+)\.md\)", TEXTS["README"], re.M)
    assert {"README", *listed} == set(PAGES)


def rows(heading):
    """Return the cells of the reference's tables, from `heading` to the next of its rank."""
    section = REFERENCE.split(f"\n{heading}\n")[1]
    section = re.split(r"\n#{2,3} " if heading != "## Functions" else "\n## ", section)[0]
    return [line[2:-2].split(" | ") for line in section.splitlines() if line.startswith("| `")]


def members(heading):
    return [each for cells in rows(heading) for each in re.findall("`(.*?)`", cells[0])]


def assert_signature(shown, function):
    """Compare names, kinds and defaults. A last `...` stands for any further parameters."""
    names = {}
    exec(f"def f({shown.partition('(')[2][:-1].removesuffix(', ...')}): pass", names)
    written, real = (
        [(p.name, p.kind, p.default) for p in inspect.signature(f).parameters.values()]
        for f in (names["f"], function)
    )
    real = [parameter for parameter in real if parameter[0] != "self"]
    assert written == (real[: len(written)] if shown.endswith("...)") else real), shown


CALLS = {call.partition("(")[0]: call for call in members("## Functions")}
RESULTS = re.findall(r"^### `(\w+)`$", REFERENCE, re.M)


def test_the_reference_has_every_public_name():
    errors = [name for name in members("## Errors and warnings") if name in jaxreg.__all__]
    assert sorted({*CALLS, *RESULTS, *errors}) == sorted(jaxreg.__all__)


@pytest.mark.parametrize("name", CALLS)
def test_signatures(name):
    assert_signature(CALLS[name], getattr(jaxreg, name))


@pytest.mark.parametrize("name", RESULTS)
def test_members_of_results(name):
    result = getattr(jaxreg, name)
    common = members("## Results") if hasattr(result, "save") else []
    if name == "Stability":
        common = [each for each in common if not each.startswith(("predict", "classify"))]
    fields = dataclasses.fields(result) if dataclasses.is_dataclass(result) else []
    for member in [*common, *members(f"### `{name}`")]:
        if "(" in member:
            assert_signature(member, getattr(result, member.partition("(")[0]))
        else:
            assert member in [*dir(result), *(field.name for field in fields)]


def test_shared_keywords():
    table = {cells[0].strip("`"): cells[1:3] for cells in rows("## Shared keywords")}
    for letter, module in {"P": job, "C": regressions, "T": functions}.items():
        listed = {name for name, (_, takers) in table.items() if letter in takers}
        assert listed == set(module.Options.__annotations__)
    parameters = inspect.signature(job.Job).parameters
    for name in job.Options.__annotations__:
        assert ast.literal_eval(table[name][0].strip("`")) == parameters[name].default, name


def keys(value):
    """Return the keys of JSON objects at any depth."""
    if isinstance(value, dict):
        return set(value).union(*map(keys, value.values()))
    return set().union(*map(keys, value)) if isinstance(value, list) else set()


@pytest.mark.parametrize("file", sorted(ROOT.glob("tests/saved/*/*.json")), ids=lambda f: f.stem)
def test_every_saved_key_is_described(file):
    jaxreg.load(file).save("again.json")
    described = set(re.findall(r'[`"](\w+)(?=[`"])', TEXTS["results"]))
    assert keys(json.loads(Path("again.json").read_text())) <= described


if __name__ == "__main__":
    run_python("README")
    pyplot.savefig(ROOT / "docs" / "first_example.png", dpi=90, bbox_inches="tight")
