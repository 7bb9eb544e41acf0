"""CANN's Python binding, as far as MindSpeed, vllm-ascend and Ray call it."""

import json
import os
from pathlib import Path


def get_soc_name() -> str:
    """Read without torch, since Ray asks in each of its processes."""
    return str(json.loads(Path(os.environ["ASCEND_HIL_SIM_NODE"]).read_bytes())["soc_name"])
