"""verl 0.9.1 takes the first-generation Ascend910B (SoC number 104, no bf16) for an A2 (220 to 225)."""

import os
import platform
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

from verl.utils.device import get_npu_versions

with tempfile.TemporaryDirectory() as folder:
    Path(folder, "npu-smi").write_text("#!/bin/sh\necho 'Software Version : 23.0.0'\n")
    Path(folder, "npu-smi").chmod(0o755)
    Path(folder, f"{platform.machine()}-linux").mkdir()
    Path(folder, f"{platform.machine()}-linux", "ascend_toolkit_install.info").write_text("version=8.0.0\n")
    os.environ.update(PATH=folder, ASCEND_HOME_PATH=folder)
    sys.modules["torch_npu"] = SimpleNamespace(npu=SimpleNamespace(get_device_name=lambda: "Ascend910B"))  # type: ignore[assignment]
    generation = get_npu_versions()[0].name

print(f"Ascend910B is classified as {generation}; the other first-generation chips are MAX_VERSION")
sys.exit(generation != "MAX_VERSION")
