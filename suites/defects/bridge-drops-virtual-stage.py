"""Megatron-Bridge de93536e builds Qwen3.5 without its virtual pipeline stage, and megatron-core then asserts.

This runs the dense provider's own `provide`, with mocks for all that it calls. Needs only that bridge's source.
"""

import ast
import importlib.util
from collections import defaultdict
from pathlib import Path
from unittest.mock import MagicMock

bridge = Path(importlib.util.find_spec("megatron.bridge").origin).parent  # type: ignore[union-attr, arg-type]
source = ast.parse((bridge / "models/qwen_vl/qwen35_vl_provider.py").read_text())
provide = next(node for node in ast.walk(source) if isinstance(node, ast.FunctionDef) and node.name == "provide")
names: dict[str, MagicMock] = defaultdict(MagicMock)
exec(ast.unparse(provide), {node.id: names[node.id] for node in ast.walk(provide) if isinstance(node, ast.Name)}, names)
names["provide"](MagicMock(), vp_stage=1)

stage = names["Qwen3VLModel"].call_args.kwargs.get("vp_stage")
print(f"asked for virtual stage 1, the provider builds the model with vp_stage={stage}")
raise SystemExit(stage != 1)
