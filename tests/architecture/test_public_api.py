"""Every name that docs/api.md lists can be imported."""

import importlib
import importlib.util
import re

import pytest

from ascend_hil.paths import root

ROWS = re.findall(r"^\| `(ascend_hil[\w.]+)` \| (.*?) \|", (root() / "docs" / "api.md").read_text(), re.MULTILINE)


def test_the_page_has_its_table():
    assert "ascend_hil.errors" in dict(ROWS)


@pytest.mark.parametrize(("module", "cell"), ROWS, ids=[module for module, _ in ROWS])
def test_a_listed_name_resolves(module, cell):
    assert importlib.util.find_spec(module)
    names = re.findall(r"`(\w+)`", cell)
    assert [name for name in names if not hasattr(importlib.import_module(module), name)] == []
