"""What a release has at all, read from its files, so that pytest's own process may ask."""

from pathlib import Path

from ascend_hil.subjects.features import QWEN3_5, missing


def require_qwen3_5(verl: Path) -> None:
    """A release whose patches have only moved is not excused: its checks run, and say what they miss."""
    patches = verl / "models" / "transformers" / "monkey_patch.py"
    if patches.is_file() and "qwen3_5" not in patches.read_text() and not any(verl.rglob("qwen3_5*.py")):
        raise missing(QWEN3_5, [str(verl.parent)])
