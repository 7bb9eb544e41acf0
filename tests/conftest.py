import gc
import importlib
import sys
from types import ModuleType
from unittest.mock import patch

import pytest

from ascend_hil.paths import root


def pytest_collection_finish():
    """Configs and records are many small objects. Collecting garbage at Python's own pace takes half of their tests."""
    gc.freeze()
    gc.set_threshold(200_000)


@pytest.fixture
def fake_node():
    """The simulated torch_npu's module that describes its node, without the package, which imports torch."""
    package = ModuleType("fake_npu")
    package.__path__ = [str(root() / "mocks/site/torch_npu")]
    with patch.dict(sys.modules, fake_npu=package):
        yield importlib.import_module("fake_npu._node")
