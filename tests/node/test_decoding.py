"""A user's text comes out as it was written, or is refused."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ascend_hil.errors import HilError
from ascend_hil.files import decode, read_own_toml

WAIVER = '[[waiver]]\nowner = "{}"\nreason = "The packed path leaks state between the rows of a batch"\n'
OTHERS = WAIVER.format("release-team") * 200
WESTERN = ["Müller", "Éric", "José", "Søren Åberg", "Öztürk", "éléphant", "5 µs", "€5", "a\xa0b", "\u201cfine\u201d"]
CHINESE = ["王芳", "张三", "刘洋", "硬件是A2", "昇腾910B的驱动"]
quick = settings(max_examples=200)


@pytest.mark.parametrize("around", ["", OTHERS], ids=["short", "long"])
@pytest.mark.parametrize(("names", "code_page"), [(WESTERN, "cp1252"), (CHINESE, "gbk")])
def test_a_name_is_read_as_it_was_written(names, code_page, around):
    for name in names:
        text = around + WAIVER.format(name) + around
        for encoding in (code_page, "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"):
            assert decode(text.encode(encoding)) == text, encoding


@pytest.mark.parametrize(("name", "code_page"), [("Größe", "cp1252"), ("陈", "gbk")])
def test_bytes_that_either_code_page_could_have_written_are_refused(name, code_page):
    with pytest.raises(HilError, match=r"waivers\.toml is not UTF-8.*Save it as UTF-8"):
        decode(WAIVER.format(name).encode(code_page), "waivers.toml")


@quick
@given(st.text("昇腾驱动éü€→│─…✓ab =\n\x1b"), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_unicode_is_never_taken_for_a_code_page(text, encoding):
    assert decode(f"verl {text}".encode(encoding)) == f"verl {text}"


def test_our_own_tables_are_not_guessed_at(tmp_path):
    (tmp_path / "table.toml").write_bytes('owner = "Müller"'.encode("cp1252"))
    with pytest.raises(HilError, match="UTF-8"):
        read_own_toml(tmp_path / "table.toml")
