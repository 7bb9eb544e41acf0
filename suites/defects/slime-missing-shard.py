"""slime's engines count a delta as applied although a file that its index lists is not there.

Runs on a CPU:

    python slime-missing-shard.py SLIME_CHECKOUT
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

patch = Path(sys.argv[1], "docker/patch/latest/sglang-pull_weights.patch").read_text()
added = patch.split("+++ b/python/sglang/srt/weight_sync/local_checkpoint.py\n")[1].split("\ndiff --git")[0]
engine: dict[str, Any] = {"__name__": "local_checkpoint"}
exec("\n".join(line[1:] for line in added.splitlines() if line.startswith("+")), engine)


def write(folder: Path, value: float) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    save_file({"w": np.array([value])}, folder / "model.safetensors")


metadata = {
    "version": "000001",
    "base_version": "000000",
    "delta_encoding": "xor",
    "compression_format": "zstd",
    "checksum_format": "adler32",
}
with tempfile.TemporaryDirectory() as scratch:
    write(Path(scratch, "base"), 0)
    version = Path(scratch, "shared", "weight_v000001")
    version.mkdir(parents=True)
    index = {"metadata": metadata, "weight_map": {"w": "model-00000-of-00001.safetensors"}}
    (version / "model.safetensors.index.json").write_text(json.dumps(index))
    try:
        engine["pull"](f"{scratch}/local", f"{scratch}/base", f"{scratch}/shared", 1)
    except (OSError, RuntimeError) as error:
        print(f"refused: {error}")
    else:
        sys.exit(f"the only shard is missing, yet the host is at {engine['_read_applied_version'](f'{scratch}/local')}")
