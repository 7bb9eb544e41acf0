"""The Chinese catalogue against the wording that it translates."""

import re
from string import Formatter

import pytest

from ascend_hil.defects import load_defects
from ascend_hil.gate.waivers import WaiverState
from ascend_hil.paths import root
from ascend_hil.record.describe import WHO_MEETS, NodeKind, words
from ascend_hil.record.model import Outcome
from ascend_hil.record.rule import Verdict
from ascend_hil.report.diff import KINDS
from ascend_hil.report.index import answer_for
from ascend_hil.report.language import ENGLISH, Language, catalogue
from ascend_hil.report.review_output import HEADINGS
from ascend_hil.text import Phrase, translatable
from tools.sample_runs import lab_run, simulated_run, with_result

CHINESE, TABLES = Language("zh"), catalogue("zh")


def source(*patterns):
    return "\n".join(path.read_text(encoding="utf-8") for pattern in patterns for path in root().glob(pattern))


def fields(text):
    return {name for _, name, _, _ in Formatter().parse(text) if name}


def test_the_catalogue_has_exactly_the_wording_of_the_pages():
    used = re.findall(
        r"""\b(?:_|lang)\(\s*(["'])(.+?)\1[,)\s]""", source("ascend_hil/**/*.py", "ascend_hil/report/templates/*")
    )
    assert {text for _, text in used} | set(HEADINGS.values()) == set(TABLES["page"])


def test_the_catalogue_has_exactly_the_templates_of_the_phrases():
    assert set(re.findall(r'\bPhrase\(\s*"(.+?)",', source("ascend_hil/**/*.py"))) == set(TABLES["templates"])


def test_every_defect_has_its_title_and_every_open_one_its_workaround():
    defects = load_defects(root() / "suites")
    texts = {defect.title for defect in defects} | {defect.workaround for defect in defects if defect.open}
    assert texts - {""} - set(TABLES["defects"]) == set()


def test_the_catalogue_has_exactly_allures_categories():
    assert set(re.findall(r'\{ name: "(.+?)"', source("reports/allure/allurerc.mjs"))) == set(TABLES["allure"])


def test_a_translation_has_the_fields_of_its_original():
    pairs = [*TABLES["page"].items(), *TABLES["templates"].items()]
    assert [english for english, chinese in pairs if fields(english) != fields(chinese)] == []


def test_every_fixed_term_is_translated():
    terms = [*Verdict, *NodeKind, *WaiverState, *map(words, Outcome), *(heading for _, heading, _ in KINDS)]
    terms += WHO_MEETS.values()
    assert [term for term in terms if CHINESE.phrase(term) == term] == []


@pytest.mark.parametrize(
    "run",
    [
        simulated_run(started=0.0),
        lab_run("a5", complete=False),
        lab_run("a5", suite_dirty=True),
        with_result(lab_run("a5"), "step", Outcome.KNOWN_DEFECT, defect="leak"),
    ],
    ids=["old", "incomplete", "dirty", "silent defect"],
)
def test_what_the_gate_finds_is_said_in_chinese(run):
    texts = [text for each in answer_for([run], lang=CHINESE)[0].blockers for text in (each.kind, each.text)]
    assert texts
    assert [text for text in texts if text.isascii()] == []


def test_what_a_user_wrote_is_kept_as_it_is():
    for text in ("{0} {owner!r} %s", "fail"):
        waived = Phrase("{kind}, waived by {owner}", kind=translatable("failed"), owner=text)
        assert waived == f"failed, waived by {text}"
        assert CHINESE.phrase(waived).startswith("失败")
        assert CHINESE.phrase(waived).endswith(f" {text} 豁免")
        assert CHINESE("until {day}", day=text).endswith(text)
        assert ENGLISH.phrase(text) == text
