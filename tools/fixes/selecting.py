"""A pytest plugin that narrows level `full` to some defects' own checks, and all those of a lower level."""

from collections.abc import Generator, Iterable

import pytest

from ascend_hil.defects import KnownDefect, matches_id
from ascend_hil.plugin.state import PLANNED
from ascend_hil.record.model import LEVELS


def arguments_for(defects: Iterable[KnownDefect], level: str | None) -> list[str]:
    checks = sorted({glob for defect in defects for glob in defect.checks})
    levels = LEVELS[: LEVELS.index(level) + 1] if level else ()
    kept = [*(f"--keep-check={glob}" for glob in checks), *(f"--keep-level={each}" for each in levels)]
    return ["-p", __name__, f"--level={LEVELS[-1]}", *kept]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--keep-check", action="append", default=[])
    parser.addoption("--keep-level", action="append", default=[])


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> Generator[None]:
    yield
    globs, levels = tuple(config.option.keep_check), config.option.keep_level
    checks = {item: item.stash[PLANNED] for item in items if PLANNED in item.stash}
    kept = {item for item, check in checks.items() if check.level in levels or matches_id(globs, check.id)}
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]
