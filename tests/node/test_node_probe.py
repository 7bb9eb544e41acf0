"""The probe, and the rules about masks and versions."""

import dataclasses
import json
import platform
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from node_samples import captures, quick

from ascend_hil.errors import HilError
from ascend_hil.node import generations, smi
from ascend_hil.node.mask import visible_logical_ids
from ascend_hil.node.probe import ascend_traces, list_devices, probe_node, smi_snapshot
from ascend_hil.node.profile import built_in_profiles, load_profile
from ascend_hil.node.versions import ipc_expected, paired_cann, release_of
from ascend_hil.simulation import light_node
from mocks.node.smi_table import info_table


@pytest.mark.parametrize("name", sorted(set(built_in_profiles()) - {"a2-dcmi-failure"}))
def test_the_probe_finds_what_the_profile_describes(name, tmp_path):
    profile = load_profile(name)
    with light_node(profile, tmp_path, environment={"ASCEND_RT_VISIBLE_DEVICES": "0"}):
        node = probe_node()
        assert len(ascend_traces()) >= 3
    for field in ("generation", "soc_name", "driver_version", "cann_version", "architecture", "devices"):
        assert getattr(node, field) == getattr(profile, field)
    assert (node.simulated, node.profile) == (True, name)


@pytest.mark.parametrize(("fake_smi", "fake_torch_npu"), [(True, False), (False, True), (False, False)])
def test_either_fake_makes_the_node_simulated(fake_smi, fake_torch_npu, tmp_path):
    with light_node(load_profile("a2"), tmp_path) as files:
        sys.modules["torch_npu"].__ascend_hil_simulated__ = fake_torch_npu
        if not fake_smi:
            files.smi.write_text(files.smi.read_text().replace("ascend-hil", "another"))
        assert probe_node().simulated == (fake_smi or fake_torch_npu)


def test_without_a_banner_the_driver_is_asked_of_a_card_that_exists(tmp_path):
    with light_node(load_profile("a2-only-card-5"), tmp_path) as files:
        files.smi.write_text(files.smi.read_text().replace("| npu-smi", "|"))
        assert probe_node().driver_version == "25.5.2"


@pytest.mark.parametrize(
    ("profile", "options", "said"),
    [
        ("a2", {"torch_npu": "absent"}, "torch_npu is not installed"),
        ("a2", {"torch_npu": "raising"}, "cannot name device 0: RuntimeError: Cannot re-initialize"),
        ("a2", {"environment": {"ASCEND_RT_VISIBLE_DEVICES": "1,0"}}, "leaves none of the 8 devices.*ascending"),
        ("a2", {"environment": {"ASCEND_HOME_PATH": "/no/such"}}, "cannot read the CANN version file.*set_env.sh"),
        ("a2-dcmi-failure", {}, r"unavailable, not absent.*\(-8020\)"),
    ],
)
def test_a_broken_stack_is_an_error(profile, options, said, tmp_path):
    with light_node(load_profile(profile), tmp_path, **options), pytest.raises(HilError, match=said):
        probe_node()


@pytest.mark.parametrize(
    ("script", "said"),
    [
        (None, "not on PATH"),
        ("echo 'libdrvdsmi_host.so: cannot open' >&2; exit 127", "status 127: libdrvdsmi_host.so"),
        ("echo nothing here", "lists no device: 'nothing here'"),
        (f"exec {sys.executable} -c 'import time; time.sleep(60)'", "gave no answer"),
    ],
)
def test_a_broken_npu_smi_is_an_error_but_still_gives_a_snapshot(script, said, tmp_path, monkeypatch):
    if said == "gave no answer":
        monkeypatch.setattr(smi, "TIMEOUT_SECONDS", 0.1)
    with light_node(load_profile("a2"), tmp_path) as files:
        files.smi.write_text(f"#!/bin/sh\n{script}\n") if script else files.smi.unlink()
        with pytest.raises(HilError, match=said):
            list_devices()
        assert smi_snapshot().strip()


@pytest.mark.parametrize(("path", "entry"), captures("file_toolkit"))
def test_cann_is_read_from_a_captured_version_file(path, entry, tmp_path):
    with light_node(load_profile("a2"), tmp_path) as files:
        files.cann_info.write_bytes(path.read_bytes())
        assert probe_node().cann_version == entry["expected"]["cann_version"]


def test_cann_is_looked_for_under_the_nodes_own_architecture(tmp_path):
    other = "aarch64" if platform.machine() == "x86_64" else "x86_64"
    with light_node(dataclasses.replace(load_profile("a2"), architecture=other), tmp_path) as files:
        assert [folder.name for folder in files.cann_home.iterdir()] == [f"{other}-linux"]
        assert probe_node().architecture == other


@pytest.mark.parametrize(
    ("mask", "ids"),
    [
        (None, tuple(range(8))),
        ("", ()),
        ("4,5,", (4, 5)),
        ("1,3,8", (1, 3)),
        ("1,9,0", (1,)),
        ("1, 2,3", (1,)),
        ("0-3", (0,)),
        ("1,,2", (1,)),
        ("1,0", ()),
        ("1,2,2", ()),
        ("8", ()),
        ("-1", ()),
        ("9" * 5000, ()),
    ],
    ids=lambda value: repr(value)[:12],
)
def test_the_mask_is_read_as_torch_npu_reads_it(mask, ids):
    assert visible_logical_ids(mask, 8) == ids


@quick
@given(st.text("0123456789,, -²") | st.text(), st.integers(0, 16))
def test_any_mask_leaves_ascending_ids_that_exist(mask, count):
    ids = visible_logical_ids(mask, count)
    assert list(ids) == [n for n in range(count) if n in ids]


@pytest.mark.parametrize(
    ("driver", "cann", "expected"),
    [
        ("25.3.rc1", "8.3.RC1", True),
        ("25.3.RC1.2", "8.3.RC1.alpha003", True),
        ("25.3.0", "8.3.0", True),
        ("25.5.t3.b001", "9.0.0-beta.1", True),
        ("25.3.t1", "8.3.T1", True),
        ("25.10.0", "10.0.0", True),
        ("25.2.2", "9.1.0", False),
        ("25.3.rc0", "9.1.0", False),
        ("26.0.rc1", "8.2.rc2", False),
        ("26.0.rc1", "8.1.T6", False),
    ],
)
def test_ipc_follows_both_floors_except_on_a5(driver, cann, expected):
    assert [ipc_expected(generation, driver, cann) for generation in ("a2", "a3", "a5")] == [expected, expected, True]


def test_an_unreadable_version_is_not_taken_for_an_old_one():
    with pytest.raises(HilError, match="'NA' is not an Ascend version"):
        ipc_expected("a2", "NA", "9.0.0")


@quick
@given(st.text("0123456789.-rct²") | st.text())
def test_any_text_is_a_release_or_none_whatever_its_case(version):
    assert release_of(version) == release_of(version.replace("rc", "RC"))


def test_the_post_number_selects_the_cann_release():
    assert paired_cann("2.9.0") == ("2.9.0", "8.5.0")
    assert paired_cann("2.9.0.post2+gitabc") == ("2.9.0", "9.0.0")
    assert paired_cann("2.1.0rc1") == ("2.1.0", "7.0.RC1")
    assert paired_cann("2.10.0.post1") is None


def test_the_library_and_npu_smi_refuse_it(monkeypatch):
    profile = dataclasses.replace(load_profile("a2"), soc_name="Ascend960", smi_name="960")
    monkeypatch.setattr(generations, "soc_names", lambda: {"Ascend960": "a6"})
    with pytest.raises(HilError, match="'a6' is not described"):
        ipc_expected(profile.generation, "26.0.0", "9.1.0")
    with pytest.raises(HilError, match="does not model generation 'a6'"):
        info_table(profile)


def test_the_simulated_device_refuses_it(tmp_path, monkeypatch, fake_node):
    described = dict.fromkeys(field.name for field in dataclasses.fields(fake_node.SimulatedNode)) | {
        "generation": "a6"
    }
    (tmp_path / "node.json").write_text(json.dumps(described))
    monkeypatch.setenv(fake_node.NODE_VARIABLE, str(tmp_path / "node.json"))
    with pytest.raises(NotImplementedError, match="generation 'a6'"):
        fake_node.read()
