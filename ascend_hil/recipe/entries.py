"""An entry point of the user's own, such as DAPO's. Only its source is read here; a run imports it."""

import ast
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from ascend_hil.errors import HilError
from ascend_hil.files import read_text
from ascend_hil.recipe.documents import PRINT_THE_CONFIG, from_yaml
from ascend_hil.recipe.paste import Paste
from ascend_hil.subjects.packages import interpreter_path
from ascend_hil.text import one_line

_OF_V1 = re.compile(r"TaskRunnerV1|get_trainer_cls|trainer\.ppo\.v1")


def root_of(module: str) -> Path:
    """The folder in which `python -m` would find it."""
    if not re.fullmatch(r"\w+(?:\.\w+)*", module):
        raise HilError(f"{one_line(module, 80)} is not the name of a module", "Give it as for `python -m`.")
    roots = map(Path, ("", *os.environ.get("PYTHONPATH", "").split(os.pathsep), *interpreter_path()))
    if root := next((each for each in roots if _file_of(module, each).is_file()), None):
        return root.resolve()
    raise HilError(
        f"the command starts {module}, which has a config of its own and is not installed here",
        f"Run this from the folder that holds it. {PRINT_THE_CONFIG}",
    )


def with_its_config(paste: Paste) -> Paste:
    """A pasted config already has what the entry's own file sets."""
    file = _file_of(paste.entry, root_of(paste.entry))
    source = read_text(file, "entry point")
    options = _hydra_options(source)
    config = (
        file.parent / options.get("config_path", "") / f"{options.get('config_name', '').removesuffix('.yaml')}.yaml"
    )
    if not config.is_file():
        raise HilError(f"{paste.entry} has no `main` whose Hydra config can be found", PRINT_THE_CONFIG)
    chooses = any(word.startswith(("--config", "-cn", "-cp", "-cd")) for word in paste.arguments)
    shadows = not paste.entry.startswith("verl.") and any(config.parent.glob("ppo_*trainer.yaml"))
    if not paste.config and (chooses or shadows):
        raise HilError(f"only Hydra can tell which config files {paste.entry} reads", PRINT_THE_CONFIG)
    # verl's own `main` chooses the trainer by this option. Any other has made the choice.
    trainer = () if _OF_V1.search(source) else ("trainer.use_v1=False",)
    own = paste.config or _without_classes(from_yaml(read_text(config, "config"), 1))
    return replace(paste, config=own, arguments=(*paste.arguments, *trainer), trainer="ppo")


def _file_of(module: str, root: Path) -> Path:
    return root.joinpath(*module.split(".")).with_suffix(".py")


def _hydra_options(source: str) -> dict[str, Any]:
    try:
        mains = [each for each in ast.parse(source).body if isinstance(each, ast.FunctionDef) and each.name == "main"]
    except SyntaxError:
        return {}
    calls = (each for main in mains for each in main.decorator_list if isinstance(each, ast.Call))
    words = (word for call in calls for word in call.keywords if isinstance(word.value, ast.Constant))
    return {word.arg: word.value.value for word in words if isinstance(word.value.value, str)}  # type: ignore[attr-defined,misc]


def _without_classes(config: Any) -> Any:
    """With one of verl's, it would be taken for a whole printed config."""
    if not isinstance(config, dict):
        return config
    kept = {key: value for key, value in config.items() if key != "_target_" or not str(value).startswith("verl.")}
    return {key: _without_classes(value) for key, value in kept.items()}
