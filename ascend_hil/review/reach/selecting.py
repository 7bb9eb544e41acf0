"""A pytest plugin that runs only the checks of a `Choice`."""

import functools
import pickle
from collections.abc import Generator
from pathlib import Path

import pytest

from ascend_hil.plugin.state import PLANNED
from ascend_hil.review.reach.choice import Choice


def arguments_for(choice: Choice, folder: Path) -> list[str]:
    """pytest's. `folder` must be private, and outlast the run."""
    (folder / "choice").write_bytes(pickle.dumps(choice))
    return ["-p", __name__, f"--choice={folder / 'choice'}"]


@functools.cache
def chosen(config: pytest.Config) -> Choice:
    choice: Choice = pickle.loads(Path(config.option.choice).read_bytes())
    return choice


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--choice", type=Path)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> Generator[None]:
    yield
    choice = chosen(config)
    by_id = {item.stash[PLANNED].id: item for item in items if PLANNED in item.stash}
    items[:] = [by_id.pop(check.id) for check in choice.of([item.stash[PLANNED] for item in by_id.values()])]
    config.hook.pytest_deselected(items=list(by_id.values()))
