"""Outside ascend_hil/models, logic asks for a model's traits and never for its family.

Names of checks and fixtures, messages, the models that cases choose, and upstream's modules may still name one.
"""

import ast
import re

import pytest

from ascend_hil.defects import load_defects
from ascend_hil.models.families import family_named_in
from ascend_hil.models.published import published_models
from ascend_hil.paths import root

# Each asks whether an installed package has the mission's model at all, by the name of upstream's own module.
PROBES = {"ascend_hil/subjects/requirements.py"}
# Only the bridge's providers for these families turn the per-token loss on, which no trait of a config shows.
TITLED_BY_THE_CAUSE = {"verl-cp-refuses-padded-rows", "verl-cp-sums-gradients"}
_MAY_NAME_ONE = re.compile(r"qwen|llama|deepseek|moonlight|mistral|gemma|glm", re.IGNORECASE)


def decisions(tree):
    """The expressions by which code chooses."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare | ast.MatchValue):
            yield node
        elif isinstance(node, ast.If | ast.IfExp | ast.While):
            yield node.test
        elif isinstance(node, ast.comprehension):
            yield from node.ifs
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("startswith", "endswith", "is_dir"):
            yield node


def families_asked_for(source):
    parts = (part for each in decisions(ast.parse(source)) for part in ast.walk(each))
    words = (part.value for part in parts if isinstance(part, ast.Constant) and isinstance(part.value, str))
    return {word for word in words if family_named_in(word)}


@pytest.mark.parametrize(
    ("source", "asks"),
    [
        ('big = info.family in ("Qwen3", "Llama")', True),
        ('if config["model_type"].startswith("qwen3_5"): pass', True),
        ('match kind:\n case "glm_moe_dsa": pass', True),
        ('if info.experts: print("as in Qwen3.5")', False),
    ],
)
def test_branch_on_a_family_is_found(source, asks):
    assert bool(families_asked_for(source)) is asks


def test_no_code_branches_on_a_family():
    files = (file for top in ("ascend_hil", "fixtures", "mocks", "suites") for file in (root() / top).rglob("*.py"))
    texts = {str(file.relative_to(root())): file.read_text() for file in files}
    # A reproducer is a script for upstream, and stands alone.
    ours = (name for name in texts if not name.startswith(("ascend_hil/models/", "suites/defects/")))
    assert {name for name in ours if _MAY_NAME_ONE.search(texts[name]) and families_asked_for(texts[name])} == PROBES


def test_trigger_names_a_family_only_where_the_defect_is_in_upstreams_code_for_it():
    """Its title then names that family too. A trait would blame models that never run that code."""
    unnamed = set()
    for defect in load_defects(root() / "suites"):
        conditions = (each for trigger in defect.triggers for each in trigger.when if "shape.family" in each)
        for family in (family for each in conditions for family in each.rpartition(" ")[2].split("|")):
            names = [family, *(each.name for each in published_models().values() if each.family == family)]
            if not any(name in defect.title for name in names):
                unnamed.add(defect.id)
    assert unnamed == TITLED_BY_THE_CAUSE
