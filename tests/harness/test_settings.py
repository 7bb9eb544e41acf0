import pytest
from hypothesis import given
from hypothesis import strategies as st

from ascend_hil.errors import HilError
from ascend_hil.lab.settings import package_folder, parse_devices, spell_devices


@pytest.mark.parametrize(
    "text", ["8-11", "8,9,10,11", "11,8-10", "10-11, 8-9,", "11-8", "8 9 10 11", "8\u201311", "8,8-11"]
)
def test_devices_in_any_spelling(text):
    assert parse_devices(text) == (8, 9, 10, 11)


@pytest.mark.parametrize("text", ["", ",", "-1", "8-", "1-2-3", "npu0", "0-99999999999", "1024", "1.5"])
def test_unreadable_devices_are_refused(text):
    with pytest.raises(HilError, match="--devices"):
        parse_devices(text)


@given(st.sets(st.integers(0, 40), min_size=1))
def test_spelt_devices_read_back(devices):
    assert parse_devices(spell_devices(list(devices))) == tuple(sorted(devices))


@given(st.text())
def test_any_text_is_read_or_refused(text):
    try:
        devices = parse_devices(text)
    except HilError:
        return
    assert list(devices) == sorted(set(devices))


def test_the_package_itself_is_answered_with_its_parent(tmp_path):
    (tmp_path / "verl").mkdir()
    (tmp_path / "verl" / "__init__.py").touch()
    assert package_folder("verl", str(tmp_path)) == tmp_path
    with pytest.raises(HilError, match=f"use --verl={tmp_path}$"):
        package_folder("verl", str(tmp_path / "verl"))
