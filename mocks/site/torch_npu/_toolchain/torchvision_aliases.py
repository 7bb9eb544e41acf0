"""Every Ascend image has torchvision, and PyPI's does not import beside a CPU build of torch."""

import importlib.util
import re
import sys

_ALIAS = re.compile(r"transformers\.models\.\w+\.image_processing_\w+_fast")


def install() -> None:
    """MindSpeed calls hasattr on every loaded module, and these aliases of transformers 5.4 then import torchvision."""
    if importlib.util.find_spec("torchvision") is None:
        importlib.import_module("transformers.processing_utils")  # its import makes the aliases once more
        for name in list(filter(_ALIAS.fullmatch, sys.modules)):
            del sys.modules[name]
