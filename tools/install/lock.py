"""`.venv/bin/python -m tools.install.lock`: write the versions that this venv holds to requirements/.

To change the lock, first change .venv with pip. Mooncake goes to optional.txt, and vLLM with what only it needs to
rollout.txt.
"""

import re
import sysconfig
from importlib import metadata

from ascend_hil.paths import root
from tools.install.environments import OPTIONAL_LISTS

# A CUDA build of torch brings its own libraries, which no other build wants.
_LEFT_OUT = re.compile(r"pip|ascend-hil|cuda-.*|nvidia-(?!modelopt|ml-py).*")
_HEADING = "# Written by `python -m tools.install.lock`, and installed with --no-deps: see docs/stacks.md.\n"


def held_versions(folder: str) -> dict[str, str]:
    """Without local labels such as +cpu, which only some indexes know."""
    held = {re.sub(r"[-_.]+", "-", dist.name).lower(): dist.version for dist in metadata.distributions(path=[folder])}
    return {name: held[name].partition("+")[0] for name in sorted(held) if not _LEFT_OUT.fullmatch(name)}


def main() -> None:
    versions = held_versions(sysconfig.get_path("purelib"))
    folder = root() / "requirements"
    # A package stays in the list that has it, and a new one goes to the lock.
    homes = {line.partition("==")[0]: file for file in OPTIONAL_LISTS for line in (folder / file).read_text().split()}
    for file in ("lock.txt", *OPTIONAL_LISTS):
        lines = [f"{name}=={version}\n" for name, version in versions.items() if homes.get(name, "lock.txt") == file]
        (folder / file).write_text(_HEADING + "".join(lines))


if __name__ == "__main__":
    main()
