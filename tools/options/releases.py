"""`python -m tools.options.releases`: list the keys that only some of verl's releases have, from their wheels."""

import json
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from ascend_hil.files import write_whole
from ascend_hil.paths import root
from ascend_hil.recipe.job import composed, flattened, parents_of, plain
from ascend_hil.recipe.keys import RELEASED_KEYS
from tools.install.wheels import unpacked_wheel

RELEASES = ("0.4.1", "0.5.0", "0.6.1", "0.7.0", "0.7.1", "0.8.0", "0.9.0", "0.9.1")
_FILES = {"ppo": ("ppo_trainer", "ppo_megatron_trainer"), "sft": ("sft_trainer", "sft_trainer_engine")}
_HEAD = """# The keys of verl's configs that only some releases have, by those releases. A section stands for its keys.
# `python -m tools.options.releases` writes this file, from the releases {}.
"""


def keys_of(configs: Path, trainer: str) -> set[str]:
    """With FSDP and with Megatron. Sections count as keys."""
    starts: list[tuple[str, list[str]]] = [(name, []) for name in _FILES[trainer]]
    if trainer == "sft":
        starts.append(("sft_trainer_engine", ["engine=megatron", "optim=megatron"]))
    found = (composed(configs, name, groups) for name, groups in starts if (configs / f"{name}.yaml").is_file())
    return {each for config in found for key, _ in flattened(plain(config)) for each in (*parents_of(key), key)}


def _table(trainer: str) -> Iterator[str]:
    releases = defaultdict(list)
    for release in RELEASES:
        for key in keys_of(unpacked_wheel("verl", release, root() / ".tools") / "verl/trainer/config", trainer):
            releases[key].append(release)
    keys = defaultdict(list)
    for key, own in sorted(releases.items()):
        if own != releases.get(key.rpartition(".")[0], list(RELEASES)):
            keys[own[0] if len(own) == 1 else f"{own[0]} to {own[-1]}"].append(key)
    yield f"\n[{trainer}]"
    for span, names in sorted(keys.items()):
        lines = textwrap.wrap(json.dumps(names)[1:-1] + ",", 116, break_long_words=False, break_on_hyphens=False)
        yield from (f'"{span}" = [', *(f"    {line}" for line in lines), "]")


def main() -> None:
    lines = [line for trainer in _FILES for line in _table(trainer)]
    write_whole(RELEASED_KEYS, _HEAD.format(", ".join(RELEASES)) + "\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
