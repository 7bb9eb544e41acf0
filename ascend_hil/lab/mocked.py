"""The `mocked_node` fixture: ask verl about a node that exists for one case, at the light depth."""

import dataclasses
import functools
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ascend_hil.lab.lab import Lab
from ascend_hil.node.profile import Profile, load_profile
from ascend_hil.node.profile_model import TorchNpu
from ascend_hil.ranks.program import imports_of
from ascend_hil.simulation import light_node

_SECONDS = 60.0
_built_in = functools.cache(load_profile)


@dataclasses.dataclass(frozen=True)
class MockedNode:
    """Starts as the generation's built-in profile, on a lab node too, so that a case is the same everywhere."""

    lab: Lab
    profile: Profile
    torch_npu: TorchNpu = "present"
    environment: Mapping[str, str | None] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, lab: Lab, generation: str) -> "MockedNode":
        return cls(lab, _built_in(generation))

    def having(
        self,
        *,
        cards: Sequence[int] | None = None,
        torch_npu: TorchNpu | None = None,
        environment: Mapping[str, str | None] | None = None,
        **profile_fields: Any,
    ) -> "MockedNode":
        profile = dataclasses.replace(self.profile, **profile_fields)
        return MockedNode(
            self.lab,
            profile if cards is None else profile.with_cards(cards),
            torch_npu or self.torch_npu,
            {**self.environment, **(environment or {})},
        )

    def ask(self, question: Callable[..., Any], *args: Any) -> Any:
        """The value of `question(files, *args)`, where `files` locates the fake npu-smi and CANN tree."""
        return self.lab.helpers.ask(
            imports_of(question),
            _ask_here,
            self.profile,
            self.torch_npu,
            self.environment,
            question,
            args,
            seconds=_SECONDS * self.lab.settings.deadline_scale,
        )


def _ask_here(
    profile: Profile,
    torch_npu: TorchNpu,
    environment: Mapping[str, str | None],
    question: Callable[..., Any],
    args: tuple[Any, ...],
) -> Any:
    with (
        tempfile.TemporaryDirectory(dir=Path.cwd()) as folder,
        light_node(profile, Path(folder), torch_npu=torch_npu, environment=environment) as files,
    ):
        return question(files, *args)
