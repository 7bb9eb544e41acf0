"""`doctor` and the checks agree on which areas an environment cannot run, and say what to install."""

import json
from collections import defaultdict

import pytest
from new_python import python

from ascend_hil.errors import NotCovered
from ascend_hil.paths import root
from ascend_hil.record.model import AREAS, Subject
from ascend_hil.subjects.lookup import Subjects
from ascend_hil.subjects.megatron import require_megatron
from ascend_hil.subjects.requirements import REQUIREMENTS, require_verl, require_verl_with_qwen3_5, unmet_by

# Prints each check's area, and the names that it and its fixtures use.
PLUGIN = """
import inspect, json

def pytest_collection_finish(session):
    for item in session.items:
        fixtures = [each.func for defined in item._fixtureinfo.name2fixturedefs.values() for each in defined]
        functions = [inspect.unwrap(item.function), *fixtures]
        names = {name for function in functions for name in function.__code__.co_names}
        print("USES", json.dumps([item.path.parent.name, [name for name in names if name.startswith("require_")]]))
"""
# Its cases with a Megatron trainer ask in a helper of the check.
INDIRECT = {"require_megatron": {"rollout": "ascend_hil/rollout/comparisons.py"}}


@pytest.mark.slow
def test_the_table_names_exactly_the_areas_whose_checks_ask(tmp_path):
    (tmp_path / "uses.py").write_text(PLUGIN)
    options = ["--collect-only", "-qq", "--node=sim", "--level=full", "-p", "no:cacheprovider", "-p", "uses"]
    program = f"import sys, pytest; sys.path.append({str(tmp_path)!r}); sys.exit(pytest.main())"
    done = python("-c", program, *options)
    checks = defaultdict(list)
    for line in done.stdout.splitlines():
        if line.startswith("USES "):
            area, names = json.loads(line.removeprefix("USES "))
            checks[area].append(names)
    assert checks.keys() == set(AREAS)
    for each in REQUIREMENTS:
        name = each.require.__name__
        if each.require is require_verl:  # the plugin asks, before any check
            continue
        whole = {area for area in AREAS if all(name in names for names in checks[area])}
        some = {area for area in AREAS if any(name in names for names in checks[area])}
        some |= {area for area, file in INDIRECT.get(name, {}).items() if name in (root() / file).read_text()}
        some -= {"stack"} if each.require is require_verl_with_qwen3_5 else set()  # only to excuse an old transformers
        assert (set(each.areas), set(each.part_of)) == (whole, some - whole), name


def test_a_node_is_judged_by_its_files(tmp_path):
    """A transformers that calls itself new, and has no Qwen3.5."""
    subjects = Subjects([Subject("transformers", "5.10.4", str(tmp_path))], ())
    assert "transformers 5.10.4 has no Qwen3.5" in [each.cause for each in unmet_by(subjects)]
    (tmp_path / "models" / "qwen3_5").mkdir(parents=True)
    assert not any("transformers" in each.cause for each in unmet_by(subjects))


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
