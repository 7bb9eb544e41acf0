"""The time of `ascend-hil review` for one-line changes to the installed verl, as multiples of importing it."""

import ast
import subprocess
import sys
from pathlib import Path

from ascend_hil.files import temporary_folder
from ascend_hil.paths import cache_dir
from tools.bench.suites import ASCEND_HIL, baseline, timed
from tools.faults.plant import broken_text, load_faults
from tools.reach.installed import installed_files

# Each with its file, the function that gets a harmless line, and the greatest ratio that we accept.
CHANGES = {
    "script": ("examples/run.sh", "", 1),
    "device": ("verl/utils/device.py", "get_npu_versions", 4),
    "npu-patch": ("verl/models/transformers/npu_patch.py", "qwen3_next_rms_norm_forward_npu", 20),
    "fsdp-engine": ("verl/workers/engine/fsdp/transformer_impl.py", "optimizer_step", 20),
    "megatron-engine": ("verl/workers/engine/megatron/transformer_impl.py", "optimizer_step", 20),
}
# Wrong lines, by their ids in tools/faults/.
FAULTS = ("norm-epsilon", "router-detached", "gradients-never-cleared", "engine-multiplies-by-temperature")
_LIMIT_FOR_A_FAULT = 12


def _checkout(folder: Path) -> None:
    for name, content in {**installed_files(), "examples/run.sh": b""}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    git = ["git", "-C", str(folder), "-c", "user.name=bench", "-c", "user.email=bench@example.invalid"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "base"]):
        subprocess.run([*git, *arguments], check=True)


def _changed(text: str, function: str) -> str:
    if not function:
        return "echo changed\n"
    functions = (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef))
    last = next(node for node in functions if node.name == function).body[-1]
    lines = text.splitlines(keepends=True)
    lines.insert(last.lineno - 1, f"{' ' * last.col_offset}_ = 0\n")
    return "".join(lines)


def _seconds(checkout: Path, status: int) -> float:
    with temporary_folder("ascend-hil-bench-") as out:
        return timed(*ASCEND_HIL, "review", "HEAD", f"--verl={checkout}", f"--run-dir={out}", status=status).seconds


def _row(name: str, checkout: Path) -> tuple[Path, str, int]:
    """The file, its changed text, and the limit."""
    if name in CHANGES:
        file, function, limit = CHANGES[name]
        return checkout / file, _changed((checkout / file).read_text(), function), limit
    [fault] = (each for each in load_faults() if each.id == name)
    return checkout / fault.file, broken_text(fault), _LIMIT_FOR_A_FAULT


def main(*names: str) -> None:
    baseline()  # warms the page cache
    with temporary_folder("ascend-hil-bench-") as checkout:
        _checkout(checkout)
        for name in names or (*CHANGES, *FAULTS):
            file, text, limit = _row(name, checkout)
            original, status = file.read_text(), int(name not in CHANGES)
            file.write_text(text)
            for results in cache_dir("reviews").glob("*.json"):  # so that the base is new
                results.unlink()
            first, base, seconds = _seconds(checkout, status), baseline().seconds, _seconds(checkout, status)
            file.write_text(original)
            ratios = f"{seconds / base:.1f} (at most {limit}); {first / base:.1f} on a new base"
            print(f"{name}: {seconds:.1f} s / {base:.1f} s = {ratios}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
