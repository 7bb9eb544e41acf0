"""The plugin of `ascend-hil run`: `suites/...` means the project's suites, whatever the working folder.

Only pytest's parser can tell a target from the value of an option, so this runs after it, in xdist's workers too.
"""

from collections.abc import Generator
from pathlib import Path

import pytest

from ascend_hil.paths import root


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Ours, and never those of the working folder."""
    early_config.known_args_namespace.file_or_dir = [str(root() / "suites")]


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, int, int]:
    option, suites = config.option, root() / "suites"
    if option.help:  # pytest stops parsing at --help, so there are no targets
        return (yield)
    targets = _from_root(option.file_or_dir)
    named = any(Path(target).resolve().is_relative_to(suites) for target in targets)
    config.args = targets if named else [str(suites), *targets]
    option.ignore, option.ignore_glob = _from_root(option.ignore), _from_root(option.ignore_glob)
    return (yield)


def _from_root(paths: list[str] | None) -> list[str]:
    return [str(root() / path) if Path(path).parts[:1] == ("suites",) else path for path in paths or ()]
