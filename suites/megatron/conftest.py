import pytest

from ascend_hil.errors import NotCovered
from ascend_hil.subjects.lookup import Subjects

_PACKAGES = {"megatron-core": "0.18.2", "megatron-bridge": "0.5.1"}


@pytest.fixture(autouse=True)
def _megatron_is_installed(subject: Subjects, verl_trains_qwen3_5: None) -> None:
    """One reason for the whole area, whichever package is absent."""
    if absent := [name for name in _PACKAGES if subject.get(name) is None]:
        releases = " ".join(f"{name}=={_PACKAGES[name]}" for name in absent)
        raise NotCovered(
            f"Megatron is not installed: no {' and no '.join(absent)}",
            f"Run `make sim`, or on a lab node: pip install --no-deps --ignore-requires-python {releases}",
        )
