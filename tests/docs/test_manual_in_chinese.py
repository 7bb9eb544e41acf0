"""A Chinese page gives the same commands as its English one, so that testing the English ones covers both."""

import pytest
from manual import PAGES, anchors, blocks, code_spans, commands

TRANSLATED = [(page.replace(".zh.md", ".md"), page) for page in PAGES if page.endswith(".zh.md")]
both_languages = pytest.mark.parametrize(("english", "chinese"), TRANSLATED)


def test_the_readme_and_both_guides_are_translated():
    assert {english for english, _ in TRANSLATED} >= {"README.md", "docs/lab.md", "docs/recipe.md"}


@both_languages
def test_the_commands_are_equal(english, chinese):
    assert commands(chinese) == commands(english) != []


@both_languages
def test_the_other_blocks_are_equal(english, chinese):
    ours, theirs = ([block for block in blocks(page) if block.language != "sh"] for page in (chinese, english))
    assert ours == theirs


@both_languages
def test_the_text_names_the_same_options_and_has_the_same_sections(english, chinese):
    assert set(code_spans(english)) - set(code_spans(chinese)) == set()
    assert len(anchors(chinese)) == len(anchors(english))
