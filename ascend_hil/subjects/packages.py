"""The packages that the record describes, and where `import` would find them."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

# Published name -> the module that it installs.
MODULES = {
    "verl": "verl",
    "transformers": "transformers",
    "torch": "torch",
    "torch-npu": "torch_npu",
    "megatron-core": "megatron.core",
    "megatron-bridge": "megatron.bridge",
    "mbridge": "mbridge",
    "mindspeed": "mindspeed",
    "megatron-adaptor": "megatron_adaptor",
    "transformer-engine": "transformer_engine",  # on Ascend, TransformerEngineNPU
    "mindspeed-ops": "mindspeed_ops",
    "mindspeed-bridge": "mindspeed_bridge",
    "slime": "slime",
    "mooncake": "mooncake",
    "ray": "ray",
    "torchvision": "torchvision",
    "accelerate": "accelerate",
    "vllm": "vllm",
    "vllm-ascend": "vllm_ascend",
    "sglang": "sglang",
    "triton": "triton",
    "triton-ascend": "triton.backends.ascend",
    "flash-linear-attention": "fla.layers",
    "nvidia-modelopt": "modelopt",
    "qwen-vl-utils": "qwen_vl_utils",
}


def published_name(module: str) -> str:
    """Of the package that holds the module: `slime` for `slime.backends`."""
    holders = (name for name, installed in MODULES.items() if f"{module}.".startswith(f"{installed}."))
    return max(holders, key=lambda name: len(MODULES[name]), default=module)


def locate(module: str, search_path: Sequence[str]) -> Path | None:
    """The folder of the package that a child would import, with `search_path` before its own path."""
    folders = [Path(entry) for entry in (*search_path, *interpreter_path())]
    parts = module.split(".")
    package = None
    for depth, part in enumerate(parts, start=1):
        portions = [folder / part for folder in folders]
        candidates = (*portions, *_editable(".".join(parts[:depth])))
        package = next((folder for folder in candidates if _is_package(folder)), None)
        # A regular package hides every other copy; a namespace such as `megatron` joins them all.
        folders = [package] if package else portions
    return package.resolve() if package else None


def interpreter_path() -> list[str]:
    """sys.path without what the command line, PYTHONPATH and pytest put before the standard library."""
    archive = f"python{sys.version_info.major}{sys.version_info.minor}.zip"
    start = next((index for index, entry in enumerate(sys.path) if entry.endswith(archive)), 0)
    return [entry for entry in sys.path[start:] if entry]


def _is_package(folder: Path) -> bool:
    try:
        return (folder / "__init__.py").is_file()
    except OSError:  # import passes over a folder that it may not read
        return False


def _editable(module: str) -> Iterator[Path]:
    """Editable installs that work through an import hook, where others add a folder to the path."""
    for finder in sys.meta_path:
        if "editable" in str(getattr(finder, "__module__", "")).lower():
            spec = finder.find_spec(module, None)
            if spec and spec.origin:
                yield Path(spec.origin).parent
