"""Every name that docs/reference.md lists can be imported."""

import importlib
import importlib.util
import re

import pytest

from ascend_hil.paths import root

PAGE = (root() / "docs" / "reference.md").read_text(encoding="utf-8")
ROWS = re.findall(r"^\| `(ascend_hil[\w.]+)` \| (.*?) \|", PAGE, re.MULTILINE)


@pytest.mark.parametrize(("module", "cell"), ROWS, ids=[module for module, _ in ROWS])
def test_a_listed_name_resolves(module, cell):
    assert importlib.util.find_spec(module)
    names = re.findall(r"`(\w+)`", cell)
    assert [name for name in names if not hasattr(importlib.import_module(module), name)] == []
