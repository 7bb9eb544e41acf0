"""Which checks run: one for each generation, within the level, on the node's own generation."""

import inspect
import random
import re
from collections.abc import Generator
from typing import Any

import pytest

from ascend_hil.errors import HilError
from ascend_hil.lab.lab import Lab
from ascend_hil.node.generations import GENERATIONS
from ascend_hil.paths import root
from ascend_hil.plugin.blame import ExplainedChecks, Reliance
from ascend_hil.plugin.options import command_for
from ascend_hil.plugin.state import PLANNED, RELIANCE
from ascend_hil.record.model import AREAS, LEVELS, RECIPE, Check, Needs, name_of

_ATTEMPT = re.compile(r"-attempt\d+\]$")


class Selection:
    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self.refusal: HilError | None = None

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        """With --repeat, a check's id on the command line stands for all its attempts."""
        repeat, targets = self._lab.settings.repeat, []
        for target in session.config.args:
            if repeat > 1 and target.endswith("]") and not _ATTEMPT.search(target):
                targets += [f"{target[:-1]}-attempt{number}]" for number in range(1, repeat + 1)]
            else:
                targets.append(target)
        session.config.args = targets

    @pytest.hookimpl(wrapper=True)
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> Generator[None]:
        """The generation comes first in an id, and the attempt last."""
        if not metafunc.definition.nodeid.startswith("suites/"):
            return (yield)
        metafunc.fixturenames.extend(name for name in ("generation", "attempt") if name not in metafunc.fixturenames)
        metafunc.parametrize("generation", GENERATIONS, indirect=True)
        yield
        if (repeat := self._lab.settings.repeat) > 1:
            metafunc.parametrize("attempt", range(1, repeat + 1), indirect=True, ids="attempt{}".format)
        return None

    @pytest.hookimpl(wrapper=True)
    def pytest_pycollect_makeitem(self) -> Generator[None, Any, Any]:
        made = yield
        return [item for item in made if _mark(item)] if isinstance(made, list) else made

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> Generator[None]:
        try:
            yield  # -m and -k
        except pytest.UsageError as error:  # from an xdist worker it would arrive as a crash
            self.refusal = HilError(str(error), "Join markers or words with and, or and not.")
            items.clear()
            return
        selected = [item for item in items if _is_check(item)]
        for item in selected:
            item.stash[PLANNED] = self._plan(item)
            item.stash[RELIANCE] = _reliance(item)
        unwanted = {item for item in selected if not self._wanted(item.stash[PLANNED])}
        config.hook.pytest_deselected(items=list(unwanted))
        items[:] = [item for item in items if item not in unwanted]
        self._lab.selected_generations = {item.stash[PLANNED].generation for item in items if PLANNED in item.stash}
        if not items:
            self.refusal = self._why_nothing(config, [item.stash[PLANNED] for item in selected])
        if self._lab.reuses_launches:
            _put_generations_together(items)
        if config.option.shuffle is not None:
            random.Random(config.option.shuffle).shuffle(items)
        items.sort(key=lambda item: _parameters(item).get("attempt", 1))

    def _wanted(self, check: Check) -> bool:
        within_level = LEVELS.index(check.level) <= LEVELS.index(self._lab.settings.level)
        return within_level and check.generation in self._lab.generations

    def _why_nothing(self, config: pytest.Config, selected: list[Check]) -> HilError:
        generations = sorted({check.generation for check in selected})
        if not selected:
            filters = (
                f"{flag} {text!r}"
                for flag, text in (("-m", config.option.markexpr), ("-k", config.option.keyword))
                if text
            )
            return HilError(
                f"{' with '.join(filters) or 'the command line'} selects no check",
                f"A check has one generation ({', '.join(GENERATIONS)}) and one area ({', '.join(AREAS)}).",
            )
        if not set(generations) & set(self._lab.generations):
            [own] = self._lab.generations
            others = " and ".join(generation.upper() for generation in generations)
            return HilError(
                f"this node is {own.upper()}, and the selected checks are for {others}",
                f"Use -m {own} here, or run on that generation.",
            )
        lowest = min((check.level for check in selected), key=LEVELS.index)
        return HilError(
            f"the selected checks are all above --level {self._lab.settings.level}", f"Use --level {lowest}."
        )

    def _plan(self, item: pytest.Item) -> Check:
        assert isinstance(item, pytest.Function)
        parameters = _parameters(item)
        check_id = _ATTEMPT.sub("]", item.nodeid)
        level = level_of(item)
        if level not in LEVELS:
            raise pytest.UsageError(f"{check_id}: write @pytest.mark.level with one of {', '.join(LEVELS)}")
        case = check_id.partition("[")[2].removesuffix("]").partition("-")[2]
        title = item.originalname.removeprefix("test_").replace("_", " ")
        mocked = "mocked_node" in item.fixturenames
        return Check(
            id=check_id,
            title=f"{title} ({case})" if case else title,
            promise=" ".join((inspect.getdoc(item.function) or title).split()),
            generation=parameters["generation"],
            area=_area(item),
            level=level,
            needs=Needs(
                devices=0 if mocked else _closest(item, "devices", int(_uses_the_node(item))),
                hardware=item.get_closest_marker("hardware") is not None,
                cluster=_area(item) == "cluster",
                optional=tuple(name for mark in item.iter_markers("optional") for name in mark.args),
                mocked=mocked,
                every_device="every_device" in item.fixturenames,
            ),
            attempt=parameters.get("attempt", 1),
            reproduce=command_for(check_id, level, self._lab.settings),
        )


def _put_generations_together(items: list[pytest.Item]) -> None:
    """Only the latest launches are kept for reuse."""
    places: dict[str, int] = {}
    items.sort(key=lambda item: places.setdefault(name_of(item.nodeid), len(places)))


def _mark(item: pytest.Item) -> bool:
    """Give a check the markers of its area and generation. False if it is written for other generations only."""
    if not _is_check(item):
        return True
    generation = _parameters(item)["generation"]
    declared = {mark.name for mark in item.iter_markers() if mark.name in GENERATIONS}
    if declared and generation not in declared:
        return False
    item.own_markers[:] = [mark for mark in item.own_markers if mark.name not in GENERATIONS]
    if {mark.name for mark in item.iter_markers() if mark.name in GENERATIONS} - {generation}:
        raise pytest.UsageError(f"{item.nodeid}: put several generation markers on the function, not on its module")
    item.add_marker(generation)
    item.add_marker(_area(item))
    return True


def _reliance(item: pytest.Item) -> Reliance:
    assert isinstance(item, pytest.Function)
    scopes = []
    for mark in item.iter_markers("explains"):
        devices = mark.kwargs.get("devices", 1)
        has_ids = mark.args and all(isinstance(glob, str) for glob in mark.args)
        if not (has_ids and isinstance(devices, int) and set(mark.kwargs) <= {"devices"} and _area(item) == "runtime"):
            raise pytest.UsageError(
                f'{item.nodeid}: write @pytest.mark.explains("fsdp/*", devices=2), on a runtime check'
            )
        scopes.append(ExplainedChecks(mark.args, devices))
    return Reliance("ranks" in item.fixturenames, tuple(scopes))


def _uses_the_node(item: pytest.Function) -> bool:
    """A check of pins or of documents shows nothing about hardware, wherever it runs."""
    return bool({"ranks", "cluster", "every_device"} & set(item.fixturenames) or item.get_closest_marker("hardware"))


def _is_check(item: pytest.Item) -> bool:
    return "generation" in _parameters(item)


def _parameters(item: pytest.Item) -> dict[str, Any]:
    return item.callspec.params if hasattr(item, "callspec") else {}


def level_of(item: pytest.Item) -> str:
    return _closest(item, "level", "standard")


def _closest(item: pytest.Item, name: str, default: Any) -> Any:
    """A case's own marker outranks its function's, which outranks the module's."""
    own = [mark for mark in item.own_markers if mark.name == name]
    mark = own[-1] if own else item.get_closest_marker(name)
    return mark.args[0] if mark else default


def _area(item: pytest.Item) -> str:
    area = item.nodeid.split("/")[1]
    if area not in (*AREAS, RECIPE):
        raise pytest.UsageError(
            f"{item.nodeid}: a check belongs in {root() / 'suites'}/AREA, one of {', '.join(AREAS)}"
        )
    return area
