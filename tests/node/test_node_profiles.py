"""Profiles: reading them strictly, and recording them."""

import dataclasses
import time
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from node_samples import captures, profiles, quick

from ascend_hil.cli import main
from ascend_hil.doctor.facts import facts_of_paste
from ascend_hil.doctor.recording import record
from ascend_hil.errors import HilError
from ascend_hil.node.profile import built_in_profiles, load_profile, profile_from
from ascend_hil.node.smi_text import parse_info
from ascend_hil.simulation import light_node
from mocks.node.smi_table import info_table

A2 = built_in_profiles()["a2"].read_text()


def test_the_three_generations_have_the_devices_of_their_servers():
    found = [(profile.generation, len(profile.devices)) for profile in map(load_profile, ("a2", "a3", "A5"))]
    assert found == [("a2", 8), ("a3", 16), ("a5", 8)]


def test_other_cards_keep_both_dies_and_are_renumbered_from_zero():
    devices = load_profile("a3").with_cards([9, 4]).devices
    ids = [(device.card, device.chip, device.physical_id, device.logical_id) for device in devices]
    assert ids == [(4, 0, 8, 0), (4, 1, 9, 1), (9, 0, 18, 2), (9, 1, 19, 3)]


@pytest.mark.parametrize("name", ["a4", "", "x" * 5000], ids=len)
def test_an_unknown_name_lists_the_known_ones(name):
    with pytest.raises(HilError, match=r"no node profile called.*a2, .*a3, a5"):
        load_profile(name)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (A2 + "drivers_version = '1.0'", "unknown key 'drivers_version' (did you mean 'driver_version'?)"),
        (A2.replace('"25.5.1"', "25.5"), "driver_version: expected text, found 25.5"),
        (A2.replace("cann_version", "#"), "'cann_version' is missing"),
        (A2.replace("[0, 1,", "[1, 1,"), "different card ids"),
        (A2.replace("cards = [", "cards = 8 #"), "cards: expected a list, found 8"),
        (A2.replace("3420", "true"), "memory_used_mb: expected a whole number, found True"),
        (A2.replace("3420", "70000"), "memory_used_mb is 70000. Give at most memory_total_mb"),
        (A2 + "smi_failure = 1", "one of -8005, -8020"),
        (A2 + "architecture = 'arm'", "one of aarch64, x86_64"),
        (A2 + "[device]\ncard = 0", "device: expected a list"),
        (A2 + "[[device]]\ncard = 9", "no card 9 chip 0"),
        (A2 + "[[device]]\ncard = 0\nhealth = 'Bad'", "device[0].health: expected one of OK"),
        (A2 + "[[device]]\ncard = 0\n[[device]]\ncard = 0", "described twice"),
        (A2 + "[[device]]\ncard = 0\nphysical_id = 1", "same physical_id"),
        (A2 + "[[device]]\ncard = 0\nprocesses = [{name = 'x'}]", "'pid' is missing"),
        (A2 + "cards = [", "not valid TOML"),
        (A2 + "#" * (1 << 20), "larger than 1 MiB"),
    ],
    ids=lambda value: "" if value.startswith("description") else value,
)
def test_a_bad_profile_is_refused_with_file_key_and_what_is_allowed(text, said, tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text(text)
    with pytest.raises(HilError) as refusal:
        load_profile(str(path))
    assert said in str(refusal.value) and str(path) in str(refusal.value)


@pytest.mark.parametrize(
    "line",
    [
        "a = " + "{a = " * 480 + "1" + "}" * 480,
        f"[{'.'.join('a' * 480)}]",
        "smi_failure = " + "9" * 5000,
        "smi_failure = 0x" + "f" * 5000,
        "a." * 200_000 + "a = 1",
    ],
    ids=["nested tables", "nested header", "long integer", "long hexadecimal", "long dotted key"],
)
def test_a_hostile_profile_is_refused_quickly_in_one_short_line(line, tmp_path, capsys):
    (tmp_path / "mine.toml").write_text(A2 + line)
    started = time.process_time()
    assert main(["sim", str(tmp_path / "mine.toml"), "--", "false"]) == 2
    assert time.process_time() - started < 5
    [said] = capsys.readouterr().err.splitlines()
    assert "mine.toml" in said and len(said) < 600


@quick
@given(st.data())
def test_any_value_under_any_key_is_taken_or_refused_but_never_crashes(data):
    table = tomllib.loads(built_in_profiles()["a2-busy"].read_text())
    place = data.draw(st.sampled_from([table, table["device"][0], table["device"][0]["processes"][0]]))
    scalars = st.integers() | st.floats() | st.booleans() | st.text(max_size=5) | st.dates()
    values = st.recursive(
        scalars, lambda inner: st.lists(inner) | st.dictionaries(st.just("card"), inner), max_leaves=3
    )
    place[data.draw(st.sampled_from(sorted(place)))] = data.draw(values)
    try:
        assert profile_from(table, name="p", where="here").devices
    except HilError as error:
        assert error.cause.startswith("in here")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_profile_saved_on_windows_is_the_same_profile(encoding, tmp_path):
    (tmp_path / "a2.toml").write_bytes(A2.replace("\n", "\r\n").encode(encoding))
    assert load_profile(str(tmp_path / "a2.toml")) == load_profile("a2")


def replayed(paste):
    text = record(facts_of_paste(paste), {}).text
    return parse_info(info_table(profile_from(tomllib.loads(text), name="replayed", where="the recording")))


@quick
@given(profiles())
def test_a_recorded_paste_replays_as_the_same_node(profile):
    assert replayed(info_table(profile)) == parse_info(info_table(profile))


@pytest.mark.parametrize(("path", "entry"), captures("info_"))
def test_a_recorded_capture_replays_with_the_same_devices(path, entry):
    real, again = parse_info(path.read_text()), replayed(path.read_text())
    assert (again.generation, again.devices) == (real.generation, real.devices)


def test_a_container_with_one_die_of_a_card_is_recorded_so():
    a3 = load_profile("a3")
    one_die = dataclasses.replace(a3, chips=a3.chips[9:10])
    assert replayed(info_table(one_die)).devices == one_die.devices


@pytest.fixture
def record_paste(tmp_path, capsys):
    def run(paste, *flags):
        (tmp_path / "smi.txt").write_text(paste)
        status = main(["record", "--from-smi", str(tmp_path / "smi.txt"), "-o", str(tmp_path / "node.toml"), *flags])
        return status, "".join(capsys.readouterr())

    return run


def test_record_says_what_it_assumed_and_flags_replace_that(record_paste, tmp_path):
    paste = info_table(load_profile("a5-950pr"))
    _, said = record_paste(paste)
    assert "soc_name. Assumed Ascend950PR_9579; set it with --soc-name" in said and "--cann-version" in said
    assert (tmp_path / "node.toml").read_text().count("# assumed") == 2
    flags = ["--soc-name", "Ascend950PR_9599", "--cann-version", "9.2.0", "--architecture", "aarch64", "--force"]
    _, said = record_paste(paste, *flags)
    profile = load_profile(str(tmp_path / "node.toml"))
    assert (profile.soc_name, profile.cann_version, profile.architecture) == ("Ascend950PR_9599", "9.2.0", "aarch64")
    assert "Not given" not in said


def test_cann_is_taken_from_a_bug_report_that_quotes_its_version_file(record_paste, tmp_path):
    quoted = "CANN:\npackage_name=Ascend-cann-toolkit\nversion=8.3.RC1\ninnerversion=V100\narch=aarch64\n"
    record_paste(info_table(load_profile("a2")) + quoted)
    profile = load_profile(str(tmp_path / "node.toml"))
    assert (profile.cann_version, profile.architecture) == ("8.3.RC1", "aarch64")


def test_a_dcmi_failure_is_recorded_once_the_chip_is_named(record_paste, tmp_path):
    paste = "dcmi module initialize failed. ret is -8005"
    assert "--soc-name" in record_paste(paste)[1]
    assert record_paste(paste, "--soc-name", "Ascend910B2")[0] == 0
    assert load_profile(str(tmp_path / "node.toml")).smi_failure == -8005


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ([], "already exists"),
        (["--force", "--soc-name", "Ascend910B3"], "the node is an A3, but Ascend910B3 is not"),
        (["--force", "--cann-version", "latest"], "cann_version: expected a version"),
        (["--force", "-o", "."], "not a plain file"),
        (["-o", "no/such/folder/node.toml"], "cannot write"),
    ],
)
def test_a_refused_recording_leaves_the_old_file_and_no_other(record_paste, tmp_path, flags, said):
    (tmp_path / "node.toml").write_text("mine")
    status, output = record_paste(info_table(load_profile("a3")), *flags)
    assert status == 2 and said in output
    assert (tmp_path / "node.toml").read_text() == "mine"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["node.toml", "smi.txt"]


def test_a_live_node_is_recorded_even_when_its_torch_is_broken(tmp_path):
    profile = load_profile("a2-busy")
    (tmp_path / "torch_npu.py").write_text("raise ImportError('libhccl.so')")
    with light_node(profile, tmp_path, environment={"PYTHONPATH": str(tmp_path)}):
        assert main(["record", "-o", str(tmp_path / "a2-busy.toml")]) == 0
    assert load_profile(str(tmp_path / "a2-busy.toml")) == dataclasses.replace(profile, description="")
    assert "SIMULATED" in (tmp_path / "a2-busy.toml").read_text()
