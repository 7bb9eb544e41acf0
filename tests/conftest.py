import functools
import gc
import importlib
import os
import sys
import sysconfig
from types import ModuleType
from unittest.mock import patch

import pytest
from hypothesis import settings

from ascend_hil.defects import loading
from ascend_hil.paths import root
from ascend_hil.subjects.provenance import Install

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")
# Its idle threads spin through a seventh of the start of each Python that imports numpy.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Configs and records are many small objects. Collecting garbage at Python's own pace takes half of their tests.
gc.set_threshold(200_000)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def packages_and_defects_are_read_once():
    """No test changes them, and each `doctor`, `defects` or `record` would spend a second on them."""
    afresh, once = Install.present, functools.cache(Install.present)

    def present(install, *arguments):
        return (once if install.folder.is_relative_to(sysconfig.get_path("purelib")) else afresh)(install, *arguments)

    ours = {file: loading._read(file) for file in root().glob("suites/defects/*.toml")}
    read = loading._read
    with patch.object(Install, "present", present), patch.object(loading, "_read", lambda it: ours.get(it) or read(it)):
        yield


@pytest.fixture
def fake_node():
    """The simulated torch_npu's module that describes its node, without the package, which imports torch."""
    package = ModuleType("fake_npu")
    package.__path__ = [str(root() / "mocks/site/torch_npu")]
    with patch.dict(sys.modules, fake_npu=package):
        yield importlib.import_module("fake_npu._node")
