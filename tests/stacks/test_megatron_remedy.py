import pytest

from ascend_hil.errors import NotCovered
from ascend_hil.record.model import Subject
from ascend_hil.subjects.lookup import Subjects
from ascend_hil.subjects.megatron import require_megatron


@pytest.mark.parametrize(
    ("installed", "ending"),
    [
        ({}, "python megatron-core==0.18.2 megatron-bridge==0.5.1"),
        ({"megatron-core": "0.18.0"}, "python megatron-bridge==0.5.1"),
        ({"megatron-core": "0.16.0rc0"}, "Megatron-Bridge@de93536e9028ecf1e4dc28608dc80f336dcdfe59"),
        ({"megatron-bridge": "0.4.0rc0"}, "python megatron-core==0.18.2 megatron-bridge==0.5.1"),
    ],
)
def test_the_remedy_names_a_bridge_that_trains_on_the_core(installed, ending):
    with pytest.raises(NotCovered) as refusal:
        require_megatron(Subjects([Subject(name, version, "here") for name, version in installed.items()], []))
    assert refusal.value.remedy.endswith(ending)


@pytest.mark.parametrize("version", ["0.12.1", "0.1.8", "0.180.0", None])
def test_no_bridge_is_offered_for_a_core_that_none_is_known_to_train_on(version):
    with pytest.raises(NotCovered, match=r"no megatron-bridge\. No bridge is known .* 0\.18 or 0\.16") as refusal:
        require_megatron(Subjects([Subject("megatron-core", version, "here")], []))
    assert "pip" not in refusal.value.remedy
