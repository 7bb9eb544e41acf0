"""A second slime job that has the same local checkpoint directory serves the first job's weights.

Runs on a CPU:

    python slime-reused-local-directory.py SLIME_CHECKOUT
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

patch = Path(sys.argv[1], "docker/patch/latest/sglang-pull_weights.patch").read_text()
added = patch.split("+++ b/python/sglang/srt/weight_sync/local_checkpoint.py\n")[1].split("\ndiff --git")[0]
engine: dict[str, Any] = {"__name__": "local_checkpoint"}
exec("\n".join(line[1:] for line in added.splitlines() if line.startswith("+")), engine)


def write(folder: Path, value: float) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    save_file({"w": np.array([value])}, folder / "model.safetensors")


with tempfile.TemporaryDirectory() as scratch:
    local, base = Path(scratch, "local"), Path(scratch, "base")
    write(base, 0)
    for job in (1, 2):
        write(Path(scratch, f"job-{job}", "weight_v000001"), job)
        engine["pull"](str(local), str(base), f"{scratch}/job-{job}", 1)
        served = load_file(local / "model.safetensors")["w"].item()
        print(f"job {job} published {job}, and its engine serves {served:g}")
raise SystemExit(served != 2)
