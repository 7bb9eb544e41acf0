"""Imports run one way. Those inside functions and under TYPE_CHECKING count too."""

import ast
import functools
import graphlib
import importlib.util

from new_python import python

from ascend_hil.paths import root

# Each may import only those before it.
ORDER = [
    "ascend_hil",  # the version
    *(
        f"ascend_hil.{name}"
        for name in [
            "errors",
            "paths",
            "text",
            "globs",
            "files",
            "validation",
            "options",
            "node",
            "models",
            "record",
            "subjects",
        ]
    ),
    "mocks",
    *(f"ascend_hil.{name}" for name in ["simulation", "ranks", "integrity", "evidence", "defects", "lab", "checks"]),
    *(f"ascend_hil.{name}" for name in ["training", "algorithm", "rollout", "job", "gate", "report"]),
    *(f"ascend_hil.{name}" for name in ["doctor", "plugin", "recipe", "review", "cli", "__main__"]),
    "fixtures",
    "suites",
    "tools",
]
LOADED_BY_PATH = {"ascend_hil.simulation": {"mocks.node", "mocks.cann"}}


@functools.cache
def sources():
    files = (
        file for top in ("ascend_hil", "mocks", "fixtures", "suites", "tools") for file in (root() / top).rglob("*.py")
    )
    return {".".join(file.relative_to(root()).with_suffix("").parts): ast.parse(file.read_bytes()) for file in files}


def module_of(file):
    return file.removesuffix(".__init__")


def named_by(file, tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), file.rpartition(".")[0])
            yield from (f"{base}.{alias.name}" for alias in node.names)


@functools.cache
def imports():
    """Each module of the project, with the project's modules that it imports."""
    modules = set(map(module_of, sources()))
    graph = {}
    for file, tree in sources().items():
        named = {name if name in modules else name.rpartition(".")[0] for name in named_by(file, tree)}
        graph[module_of(file)] = ((named & modules) | LOADED_BY_PATH.get(file, set())) - {module_of(file)}
    return graph


def package_of(module):
    return ".".join(module.split(".")[: 2 if module.startswith("ascend_hil") else 1])


def test_a_package_imports_only_those_below_it():
    upward = [
        f"{module} imports {imported}"
        for module, all_imported in imports().items()
        for imported in all_imported
        if module != "ascend_hil.node.simulate" and ORDER.index(package_of(imported)) > ORDER.index(package_of(module))
    ]
    assert not upward, "\n".join(upward)


def test_no_modules_of_the_library_import_each_other():
    library = {module: imported for module, imported in imports().items() if module.startswith("ascend_hil")}
    assert set(graphlib.TopologicalSorter(library).static_order()) == set(library) | {"mocks.node", "mocks.cann"}


def test_checks_and_fixtures_never_import_the_mocks():
    above = [module for module in imports() if package_of(module) in ("suites", "fixtures")]
    assert [module for module in above if "mocks" in map(package_of, imports()[module])] == []


def test_ranks_and_the_installer_need_only_the_standard_library():
    code = "import ascend_hil.ranks.supervisor, ascend_hil.subjects.features, tools.install.__main__"
    python("-S", "-E", "-c", code)
