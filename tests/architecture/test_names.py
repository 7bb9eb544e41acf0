"""Each name has one meaning and one home, and the library does not know what the suites hold."""

import ast
import re
from collections import defaultdict

from test_import_order import module_of, sources
from test_public_api import ROWS

from ascend_hil.defects import load_defects
from ascend_hil.paths import root
from ascend_hil.record.model import AREAS, RECIPE

LIBRARY = {file: file.read_text(encoding="utf-8") for file in (root() / "ascend_hil").rglob("*.py")}
# Reproducers stand alone, and a fake has the name of the class that it replaces.
MAY_REPEAT_A_NAME = ("suites.defects.", "mocks.site.")


def mentions(pattern):
    return [f"{file.relative_to(root())}: {it}" for file, text in LIBRARY.items() for it in re.findall(pattern, text)]


def only_imports(tree):
    statements = tree.body[1:] if ast.get_docstring(tree) else tree.body
    others = [each for each in statements if not isinstance(each, ast.Import | ast.ImportFrom)]
    return bool(statements) and all(ast.unparse(each).startswith("__all__") for each in others)


def test_the_library_names_no_defect():
    ids = {defect.id for defect in load_defects(root() / "suites")}
    assert [each for each in mentions(r"\w+(?:-\w+)+") if each.partition(": ")[2] in ids] == []


def test_the_library_names_no_file_of_a_suite():
    area = "|".join((*AREAS, RECIPE))
    assert mentions(rf"\bsuites/(?:{area})/\w+\.\w+|(?<![\w/])(?:{area})/test_\w+\.py") == []


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for file, tree in sources().items():
        if not file.startswith(MAY_REPEAT_A_NAME):
            for node in tree.body:
                if isinstance(node, ast.ClassDef):
                    homes[node.name].append(file)
    assert {name: files for name, files in homes.items() if len(files) > 1} == {}


def test_only_a_documented_module_does_nothing_but_re_export():
    ours = {module_of(file): tree for file, tree in sources().items() if not file.startswith(MAY_REPEAT_A_NAME)}
    found = {module for module, tree in ours.items() if only_imports(tree)}
    assert found - set(dict(ROWS)) == set()
