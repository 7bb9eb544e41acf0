import pytest
from folders import write
from packaging.specifiers import SpecifierSet

from ascend_hil.errors import HilError, Unmet
from ascend_hil.paths import root
from ascend_hil.record.model import Subject
from ascend_hil.subjects.packages import MODULES
from ascend_hil.subjects.pin_status import cann_mismatch, compare, judge_stack, platform_differences
from ascend_hil.subjects.provenance import describe_subjects
from ascend_hil.subjects.stacks import Pin, known_stacks, stack_named

COMMIT = stack_named("pinned").pin("transformers")
RELEASE = Pin("transformers", "==5.10.4")


def environment_of(stack):
    def subject(pin):
        version = stack.simulated.get(pin.package) or pin.versions.lstrip("=>").replace("*", "0")
        return Subject(pin.package, version or "1.0.dev0", "here", pin.commit)

    return [subject(pin) for pin in (*stack.pins, *stack.image)]


@pytest.mark.parametrize(
    ("pin", "facts", "verdict"),
    [
        (RELEASE, {"version": "5.10.4"}, "matches"),
        (RELEASE, {"version": "5.10.4+cpu"}, "matches"),
        (RELEASE, {"version": "5.10.4", "dirty": True}, "dirty"),
        (RELEASE, {"version": "5.3.0", "dirty": True}, "differs"),
        (RELEASE, {"version": None}, "unverifiable"),
        (RELEASE, {"version": "nightly"}, "unverifiable"),
        (COMMIT, {"version": "5.3.0.dev0", "commit": COMMIT.commit}, "matches"),
        (COMMIT, {"version": "5.3.0.dev0", "commit": COMMIT.commit, "dirty": True}, "dirty"),
        (COMMIT, {"version": "5.3.0.dev0", "commit": "0" * 40}, "differs"),
        (COMMIT, {"version": "5.3.0.dev0"}, "unverifiable"),
        (COMMIT, {"version": "5.3.0"}, "differs"),
        (COMMIT, {"version": "5.4.0", "stand_in_for": COMMIT.commit}, "stand-in"),
        (COMMIT, {"version": "5.4.0", "stand_in_for": COMMIT.commit, "dirty": True}, "dirty"),
    ],
)
def test_verdict(pin, facts, verdict):
    finding = compare(pin, Subject("transformers", location="here", **facts))
    assert finding.verdict == verdict
    assert verdict in str(finding)


@pytest.mark.parametrize("name", known_stacks())
def test_an_environment_that_holds_a_stack_is_closest_to_it(name):
    judged = judge_stack(None, environment_of(stack_named(name)))
    assert (judged.name, judged.enforced, judged.differences) == (name, False, ())


def test_a_named_stack_is_enforced_and_lists_each_difference():
    judged = judge_stack("pinned", environment_of(stack_named("current")))
    assert judged.enforced
    assert [each.split()[0] for each in judged.differences] == ["transformers", "megatron-bridge", "megatron-core"]


def test_an_unknown_stack_lists_the_known_ones():
    with pytest.raises(HilError, match=r"no stack named 'pined'.*current, pinned.*verl-0\.8\.0"):
        judge_stack("pined", [])


@pytest.mark.parametrize("stack", known_stacks().values(), ids=known_stacks())
def test_every_pin_can_be_looked_up_and_installed(stack):
    assert {pin.package for pin in (*stack.pins, *stack.image)} <= MODULES.keys()
    for pin in stack.pins:
        if pin.versions:
            assert (stack.simulated.get(pin.package) or pin.versions.removeprefix("==")) in SpecifierSet(pin.versions)


def test_the_lock_holds_the_releases_of_stack_current():
    locked = [line for file in root().glob("requirements/*.txt") for line in file.read_text().split()]
    assert {pin.package + pin.versions for pin in stack_named("current").pins if pin.versions} <= set(locked)


def test_python_and_cann_are_held_to_an_image():
    image = stack_named("verl-0.8.0")
    assert platform_differences(image, "3.11.7", "9.0.0") == []
    assert [each.split()[0] for each in platform_differences(image, "3.12.1", "9.1.0")] == ["Python", "CANN"]


def test_cann_pairing_allows_a_later_patch_and_never_guesses():
    assert cann_mismatch("2.9.0", "8.5.2") is None
    assert "pairs torch_npu 2.8.0 with 8.3.RC1" in cann_mismatch("2.8.0", "8.5.0")
    with pytest.raises(Unmet, match="no row"):
        cann_mismatch("2.99.0", "9.1.0")


def test_the_september_image_is_recognised_from_its_checkouts(tmp_path):
    versions = {"verl": "0.9.1", "transformers": "5.10.4", "torch": "2.10.0", "torch_npu": "2.10.0.post4"}
    versions |= {"torchvision": "0.25.0", "vllm": "0.23.0", "vllm_ascend": "0.23.1", "megatron/core": "0.18.0"}
    versions |= {"megatron/bridge": "0.5.0"}
    adaptors = ("mindspeed", "megatron_adaptor", "transformer_engine", "mindspeed_ops", "mindspeed_bridge")
    versions |= dict.fromkeys((*adaptors, "triton", "triton/backends/ascend", "qwen_vl_utils"), "1")
    write(tmp_path, {f"{module}/__init__.py": f'__version__ = "{each}"' for module, each in versions.items()})
    write(tmp_path, {"megatron/__init__.py": ""})
    judged = judge_stack(None, describe_subjects([str(tmp_path)]))
    assert (judged.name, judged.differences) == ("verl-2026-09-image", ())
