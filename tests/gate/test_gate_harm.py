"""Which open defects need a waiver: by who meets them, and by the recipes that ship."""

import itertools
import time
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ascend_hil.gate.decide import decide
from ascend_hil.gate.drafts import draft_waivers
from ascend_hil.gate.policy import Recipe, load_policy
from ascend_hil.gate.recipes import ShippedJob, ShippedRecipes
from ascend_hil.node.generations import GENERATIONS
from ascend_hil.record.model import Exposure, JobConditions, Outcome
from ascend_hil.record.rule import Verdict
from ascend_hil.report.document import as_text
from ascend_hil.report.gate_answer import gate_answer
from ascend_hil.report.gate_output import decision_document, screen
from ascend_hil.report.index import index_page, page_of
from ascend_hil.report.language import Language
from ascend_hil.report.redact import Redactor
from ascend_hil.report.terminal import summary_lines
from ascend_hil.validation import to_json
from tools.sample_runs import CRASH, ENTRIES, SILENT, VERL, lab_run, with_result

NOW = time.time()
RELEASE = replace(load_policy("release"), generations=("a5",))
LATENT = replace(SILENT, exposure=Exposure.LATENT)
OF_LORA = replace(SILENT, triggers=(JobConditions(("lora", "packed"), GENERATIONS, "images"),))


def showing(*defects):
    run = lab_run("a5", defects=defects)
    for defect, check in zip(defects, ("step", "long", "slime", "memory"), strict=False):
        run = with_result(run, check, Outcome.KNOWN_DEFECT, defect=defect.id)
    return run


def facts_of(known):
    return (known | {f"not {name}": not value for name, value in known.items()}).get


def shipping(*jobs, name="mine.txt"):
    """Each job is a list of its models' facts."""
    return ShippedRecipes(tuple(ShippedJob(name, tuple(map(facts_of, models))) for models in jobs), VERL)


def decision(run, shipped=None, **earlier):
    policy = replace(RELEASE, recipes=tuple(Recipe(job.name) for job in shipped.jobs)) if shipped else RELEASE
    return decide([run], policy, ENTRIES, NOW, shipped=shipped, **earlier)


@pytest.mark.parametrize("exposure", [*Exposure, None])
def test_only_a_latent_defect_needs_no_waiver(exposure):
    run = showing(replace(SILENT, exposure=exposure))
    assert decision(run).verdict is (Verdict.PASS if exposure is Exposure.LATENT else Verdict.FAIL)
    assert bool(draft_waivers([run], RELEASE, ENTRIES, NOW)[0]) is (exposure is not Exposure.LATENT)


@pytest.mark.parametrize(("defect", "shipped"), [(LATENT, None), (OF_LORA, shipping([{"lora": False}]))])
def test_what_nobody_meets_blocks_no_release_but_no_change_may_bring_it_in(defect, shipped):
    assert decision(showing(defect), shipped, previous=[lab_run("a5")]).verdict is Verdict.PASS
    assert decision(showing(defect), shipped, base=lab_run("a5")).verdict is Verdict.FAIL


def test_a_latent_defect_is_not_said_to_change_results():
    run = showing(LATENT)
    assert gate_answer([run], decision(run)).ruling.but == ""
    assert "0 can silently" in "".join(summary_lines(run))
    assert "silently" not in as_text("", decision_document(decision(run), [run]), whole=True)


def test_every_output_has_the_most_harmful_first():
    ranked = [
        replace(SILENT, id="id-z", exposure=Exposure.DEFAULT),
        replace(CRASH, id="id-y", exposure=Exposure.DEFAULT),
        replace(SILENT, id="id-x", exposure=Exposure.OPTION),
        replace(LATENT, id="id-w"),
    ]
    run = showing(*reversed(ranked))
    allowed = decide([run], replace(load_policy("ci"), generations=("a5",)), ENTRIES, NOW)
    for text in (
        as_text("", decision_document(allowed, [run]), whole=True),
        index_page([run]).partition('id="defects"')[2],
        str(to_json(allowed)),
    ):
        assert sorted(ranked, key=lambda defect: text.index(defect.id)) == ranked
    for text in (screen(allowed), "\n".join(summary_lines(run))):
        assert "orst first: id-z, id-y, id-x\n" in text
    assert [draft.waiver.defect for draft in draft_waivers([run], RELEASE, ENTRIES, NOW)[0]] == ["id-z", "id-x"]


@pytest.mark.parametrize(
    ("defect", "shipped", "doubt"),
    [
        (OF_LORA, shipping([{"lora": False}]), None),
        (OF_LORA, shipping([{"lora": True, "packed": True}]), "mine.txt can meet it"),
        (OF_LORA, shipping([{"lora": True}]), "mine.txt can meet it"),
        (OF_LORA, shipping([{"lora": False}], []), "an entry point or an engine"),
        (OF_LORA, replace(shipping([{"lora": False}]), verl=replace(VERL, commit="2" * 40)), "another verl"),
        (OF_LORA, replace(shipping([{"lora": False}]), verl=replace(VERL, dirty=True, digest="d")), "another verl"),
        (SILENT, shipping([{}]), "does not say which jobs"),
        (replace(SILENT, packages=("mindspeed",)), shipping([{}]), "does not say which jobs"),
        (replace(SILENT, packages=("slime",)), shipping([{}]), None),
        (replace(SILENT, triggers=(JobConditions(("a",), ("a2",)),)), shipping([{"a": 0}]), "does not say which"),
    ],
)
def test_only_a_proof_excuses_and_each_doubt_is_named_in_both_languages(defect, shipped, doubt):
    decided = decision(showing(defect), shipped)
    (finding,) = (each for each in decided.generations[0].findings if each.defect)
    assert decided.verdict is (Verdict.FAIL if doubt else Verdict.PASS)
    assert (doubt or "") in finding.text
    assert not Language("zh").phrase(finding.kind).isascii()
    assert not doubt or doubt not in Language("zh").phrase(finding.text)


def test_a_yes_says_which_recipes_it_is_for_and_still_shows_the_defect():
    run = showing(OF_LORA)
    decided = decision(run, shipping([{"lora": False}], name="<i>.txt"))
    assert screen(decided).startswith("Policy release for A5 and 1 recipe: pass")
    assert "1 silent defect that no listed recipe can meet" in screen(decided)
    page = page_of([run], gate_answer([run], decided), decided)
    assert all(text in page for text in ("only for these recipes: &lt;i&gt;.txt", "No listed recipe", SILENT.title))


def test_pack_changes_nothing_that_the_gate_goes_by():
    triggers = (JobConditions(("backend == megatron",), ("a5",)),)
    stored = to_json(replace(LATENT, packages=("megatron-core",), triggers=triggers))
    assert Redactor(["megatron", "latent"], hosts=["a5"]).record(stored) == stored


NAMES = ("a", "b", "c")
conditions = st.lists(st.sampled_from([*NAMES, *(f"not {name}" for name in NAMES)]), min_size=1, max_size=3).map(tuple)
triggers = st.builds(
    JobConditions, conditions, st.sampled_from([GENERATIONS, ("a2",)]), st.sampled_from(["", "images"])
)
jobs = st.lists(st.lists(st.dictionaries(st.sampled_from(NAMES), st.booleans()), max_size=2), min_size=1, max_size=3)


def can_meet(known, trigger):
    """By trying every value of each fact that is not known."""
    worlds = (dict(zip(NAMES, values, strict=True)) | known for values in itertools.product([True, False], repeat=3))
    return any(all(world[each[-1]] != each.startswith("not") for each in trigger.when) for world in worlds)


@settings(max_examples=150)
@given(st.lists(triggers, max_size=2), st.sampled_from([*Exposure, None]), jobs)
def test_yes_means_that_no_recipe_can_meet_it_and_another_recipe_never_helps(ways, exposure, given_jobs):
    run = showing(replace(SILENT, exposure=exposure, triggers=tuple(ways)))
    verdict = decision(run, shipping(*given_jobs)).verdict
    if verdict.is_yes and exposure is not Exposure.LATENT:
        here = [way for way in ways if "a5" in way.generations]
        assert here and all(given_jobs)
        assert not any(can_meet(known, way) for job in given_jobs for known in job for way in here)
    assert decision(run).verdict.rank <= verdict.rank <= decision(run, shipping(given_jobs[0])).verdict.rank
