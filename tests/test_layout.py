"""Imports point one way."""

import ast
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import jaxreg

PACKAGE = Path(jaxreg.__file__).parent
# A package may import the packages before it. "" is the public API.
PACKAGES = [
    "errors",
    "runtime",
    "matrices",
    "penalties",
    "families",
    "solvers",
    "drivers",
    "autodiff",
    "data",
    "plots",
    "models",
    "stats",
    "estimators",
    "files",
    "",
    "cli",
    "__main__",
]
LIBRARIES = {name: {"jax", "numpy"} for name in ("matrices", "penalties", "families", "solvers")}
LIBRARIES["drivers"] = {"jax", "numpy", "scipy"}
LIBRARIES["runtime"] = {"jax", "jaxlib", "numpy", "platformdirs", "scipy", "threadpoolctl"}


def read_imports():
    """Map each module to the modules that it imports."""
    graph = {}
    for file in PACKAGE.rglob("*.py"):
        name = ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts)
        imported = graph[name.removesuffix(".__init__")] = set()
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{name} has a relative import"
                imported.update(f"{node.module}.{alias.name}" for alias in node.names)
    for imported in graph.values():
        resolved = {name if name in graph else name.rpartition(".")[0] or name for name in imported}
        imported.clear()
        imported.update(resolved)
    return graph


def get_package(module):
    return [*module.split("."), ""][1]


def test_packages_import_only_downward():
    for module, imported in read_imports().items():
        for other in (name for name in imported if name.split(".")[0] == "jaxreg"):
            assert PACKAGES.index(get_package(other)) <= PACKAGES.index(get_package(module)), (
                f"{module} -> {other}"
            )
            is_public = get_package(other) in ("", "cli") or other == "jaxreg.runtime.cache"
            assert get_package(module) != "cli" or is_public, f"{module} -> {other}"


def test_there_is_no_import_cycle():
    assert "jaxreg" in list(TopologicalSorter(read_imports()).static_order())


def test_inner_packages_use_only_their_libraries():
    for module, imported in read_imports().items():
        libraries = {name.split(".")[0] for name in imported} - sys.stdlib_module_names - {"jaxreg"}
        assert libraries <= LIBRARIES.get(get_package(module), libraries), module
