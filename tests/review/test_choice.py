"""The choice of checks, on a toy package that is really traced. The reference is to run every check after the edit."""

import json
import random
import re
import subprocess
import sys

import pytest
from folders import write
from toy import edited, encoded

from ascend_hil.record.model import Check, Needs, name_of
from ascend_hil.review import reach_map
from ascend_hil.review.change import Change
from ascend_hil.review.choice import Choice, choose, choose_without_map, identity_of
from ascend_hil.review.reach_map import ReachMap, format_map, load_map
from ascend_hil.review.tracing import Traced, Tracer
from tools.copies import installed_files
from tools.reach import with_traces

PACKAGE = {
    "verl/__init__.py": "",
    "verl/limits.py": "CLIP = 11\nSPARE = 12\n",
    "verl/registry.py": """
TABLE = {}
def register(name):
    return lambda function: TABLE.setdefault(name, function)
""",
    "verl/engine.py": '''"""Engines."""
from verl.limits import CLIP
from verl.registry import register

class Base:
    scale = 13
    def step(self):
        """One step."""
        return self.rate() * self.scale + 14  # a comment
    def rate(self):
        return 15

class Fast(Base):
    def save(self, copies=16):
        return copies

def clip(value):
    return min(value, CLIP) + 17

@register("mean")
def mean():
    return 18

def unused():
    return 19
''',
    "verl/device.py": "def chip(name='Ascend950'):\n    return len(name) + 21\n",
    "verl/optional.py": "import not_installed\ndef step():\n    return 22\n",
    "verl/config.yaml": "# The rate.\nrate: 23\n",
}
ENGINE = "from verl import engine, registry; "
CHECKS = {
    "fsdp/step": ENGINE + "result = engine.Base().step()",
    "fsdp/fast": ENGINE + "result = engine.Fast().step(), engine.Fast().save()",
    "fsdp/clip": ENGINE + "result = engine.clip(99)",
    "algorithm/mean": ENGINE + "result = registry.TABLE['mean']()",
    "transfer/chip": "from verl.device import *; result = chip()\ntry: import verl.optional\nexcept ImportError: pass",
}
EVERY_CHECK = """
import json, sys
def result_of(code):
    for name in [name for name in sys.modules if name.partition(".")[0] == "verl"]:
        del sys.modules[name]
    try:
        exec(code, scope := {})
    except Exception as error:
        return repr(error)
    return scope["result"]
print(json.dumps({name: result_of(code) for name, code in json.loads(sys.argv[1]).items()}))
"""


def check(name, generation="a5", level="standard", **more):
    area, _, test = name.partition("/")
    return Check(f"suites/{area}/test_{test}.py::test[{generation}]", "", "", generation, area, level, **more)


def results(folder, checks=CHECKS):
    command = [sys.executable, "-B", "-c", EVERY_CHECK, json.dumps(checks)]
    return json.loads(subprocess.check_output(command, cwd=folder))


@pytest.fixture(scope="module")
def toy_map(tmp_path_factory):
    write(folder := tmp_path_factory.mktemp("traced"), PACKAGE)
    plain = results(folder)
    tracer, traces = Tracer(folder, [name for name in PACKAGE if name.endswith(".py")]), []
    for name, code in CHECKS.items():
        assert results(folder, {name: code})[name] == plain[name]
        traces.append(Traced(check(name, duration=len(code)), tracer.reached()))
    return with_traces(ReachMap(identity_of(encoded(PACKAGE), [])), traces, encoded(PACKAGE))


def chosen(toy_map, old, new):
    choice = choose(Change(encoded(old), encoded(new)), toy_map, [])
    return {name for name in CHECKS if choice.of([check(name)])}


def differing(tmp_path, old, new):
    write(tmp_path / "old", old)
    write(tmp_path / "new", new)
    before, after = results(tmp_path / "old"), results(tmp_path / "new")
    return {name for name in CHECKS if before[name] != after[name]}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("+ 14", "+ 41", "step fast"),
        ("+ 17", "+ 71", "clip"),
        ("return copies", "return 0", "fast"),
        ("return 19", "return 91", ""),
        ("return 22", "return 0", ""),
        ("# a comment", "# another", ""),
        ('"""One step."""', '"""A step,\n        told at length."""', ""),
        ("# The rate.", "# The learning rate.\r\n", ""),
        ("rate: 23", "rate: 32", ""),
        ("def unused():", "def unused(size: Missing):", "clip mean"),
        ("class Fast(Base):\n", "class Fast(Base):\n    def rate(self):\n        return 0\n", "step fast clip mean"),
        ('@register("mean")', '@register("max")', "step fast clip mean"),
        ("def unused():", "Base.rate = lambda self: 0\ndef unused():", "step fast clip mean"),
        ("def unused():", "def unused(:", "step fast clip mean"),
        ("CLIP = 11", "CLIP = 1", "clip mean"),
    ],
)
def test_an_edit_runs_the_checks_that_it_can_affect(toy_map, tmp_path, old, new, expected):
    changed = edited(old, new, PACKAGE)
    names = chosen(toy_map, PACKAGE, changed)
    assert {name.partition("/")[2] for name in names} == set(expected.split())
    assert bool(differing(tmp_path, PACKAGE, changed)) <= bool(names)


# Each makes the map stale: a function gets a caller that it did not have when it was traced.
DRIFTS = [
    ("+ 17", "+ 17 + unused()"),
    ("return 15", "return 15 + helper()\ndef helper():\n    return 24 + clip(25)"),
    ("len(name)", "__import__('verl.late', fromlist=['x']).SIZE + len(name)"),
    ("return copies", "from verl.device import chip\n        return copies + chip()"),
]


@pytest.mark.parametrize("seed", range(24))
def test_no_check_whose_result_changes_is_left_out_even_with_a_stale_map(toy_map, tmp_path, seed):
    draw, base = random.Random(seed), PACKAGE | {"verl/late.py": "SIZE = 26\n"}
    for drift in draw.sample(DRIFTS, draw.randint(1, 3)):
        base = edited(*drift, base)
    head = base
    for number in draw.sample(re.findall(r"\b[12]\d\b", "".join(base.values())), 2):
        head = edited(number, "7", head)
    assert differing(tmp_path, base, head) <= chosen(toy_map, base, head)


def test_a_new_file_counts_only_if_something_imports_it(toy_map):
    added = PACKAGE | {"verl/patch.py": "import verl.device\nverl.device.chip = None\n"}
    assert chosen(toy_map, PACKAGE, added) == set()
    imported = edited("    return 15", "    import verl.patch\n        return 15", added)
    assert chosen(toy_map, imported, edited("= None", "= 0", imported)) == {"fsdp/step", "fsdp/fast"}


@pytest.mark.parametrize(
    ("old", "name", "generations"), [("+ 21", "transfer/chip", "a2 a3 a5"), ("+ 17", "fsdp/clip", "a5")]
)
def test_only_code_that_names_a_chip_needs_every_generation(toy_map, old, name, generations):
    choice = choose(Change(encoded(PACKAGE), encoded(edited(old, "", PACKAGE))), toy_map, [])
    every = [check(name, generation) for generation in ("a2", "a3", "a5")]
    assert [each.generation for each in choice.of(every)] == generations.split()


@pytest.mark.parametrize(("everywhere", "seconds"), [((), 30 + 2 * 1), (("fsdp/step",), 2 * 30 + 2 * 1)])
def test_the_estimate_counts_a_launch_once_in_each_generation_that_runs_it(everywhere, seconds):
    traced = {"fsdp/step": 30, "fsdp/same_launch": 30, "fsdp/left_out": 500, "ipc/floor": 1}
    names = {name: name_of(check(name).id) for name in traced}
    choice = Choice(
        left_out=frozenset({names["fsdp/left_out"]}), in_every_generation=frozenset(map(names.get, everywhere))
    )
    checks = [check(name, generation) for name in [*traced, "fsdp/new"] for generation in ("a2", "a5")]
    assert choice.seconds(checks, {names[name]: each for name, each in traced.items()}) == seconds


def test_a_check_that_is_unknown_or_about_generations_is_never_left_out():
    checks = [check("fsdp/new"), check("ipc/floor", "a2"), check("ipc/floor"), check("runtime/only", "a3")]
    assert Choice().of(checks) == checks


def test_the_check_that_is_most_about_the_change_runs_first(toy_map):
    changed = edited("+ 21", "", edited("+ 14", "", PACKAGE))
    order = choose(Change(encoded(PACKAGE), encoded(changed)), toy_map, []).of([check(name) for name in CHECKS])
    assert [each.id for each in order] == [check(name).id for name in ("transfer/chip", "fsdp/step", "fsdp/fast")]


def test_among_equals_a_file_with_a_quick_check_runs_first_and_level_full_last():
    slow, step, rare = check("fsdp/a"), check("fsdp/b", level="quick"), check("fsdp/b", level="full")
    rare.id = rare.id.replace("::test", "::test_rare")
    choice = Choice(scores={name_of(each.id): 1.0 for each in (slow, rare, step)})
    assert choice.of([slow, rare, step]) == [step, slow, rare]


def test_a_subject_without_a_map_gets_all_of_its_own_checks():
    own = check("transfer/sync", needs=Needs(optional=("slime",)))
    choice = choose_without_map(Change({}, {"docs/a.md": b"--flag"}), "slime")
    assert choice.of([check("fsdp/step"), own]) == [own]


def test_an_edited_check_runs_whatever_its_old_trace_says(toy_map):
    change = Change(encoded(PACKAGE), encoded(edited("+ 17", "+ 71", PACKAGE)))
    choice = choose(change, toy_map, [], {"suites/transfer/test_chip.py"})
    assert choice.of([check(name) for name in CHECKS]) == [check("fsdp/clip"), check("transfer/chip")]
    assert "make reach" in choice.reasons[0]


@pytest.mark.parametrize(
    ("file", "stale"),
    [
        ("suites/fsdp/test_a.py", "a"),
        ("suites/fsdp/cases.txt", "a b"),
        ("ascend_hil/training/reference_model.py", "a b"),
        ("fixtures/lab.py", "a b c"),
        ("suites/known_defects.toml", ""),
    ],
)
def test_an_edit_of_a_check_or_of_what_it_uses_makes_the_map_stale(tmp_path, monkeypatch, file, stale):
    def digests():
        reach_map._helpers.cache_clear()
        return reach_map.digests_of_test_files.__wrapped__()

    names = ("fsdp/test_a.py", "fsdp/test_b.py", "ipc/test_c.py")
    shared = {"suites/fsdp/programs.py": "import ascend_hil.training", "ascend_hil/training/reference_model.py": ""}
    write(tmp_path, {f"suites/{name}": "" for name in names} | shared)
    monkeypatch.setattr(reach_map, "DATA", tmp_path / "ascend_hil" / "data")
    monkeypatch.setattr(reach_map, "root", lambda: tmp_path)
    before = digests()
    write(tmp_path, {file: "edited"})
    assert [name[-4] for name, digest in digests().items() if digest != before[name]] == stale.split()
    reach_map._helpers.cache_clear()


def test_a_traced_function_runs_in_a_process_that_never_imported_its_package(tmp_path):
    """As Ray sends a remote function: by its code."""
    write(tmp_path, PACKAGE)
    tracer = Tracer(tmp_path, ["verl/device.py"])
    send = "import marshal, sys, verl.device; sys.stdout.buffer.write(marshal.dumps(verl.device.chip.__code__))"
    code = subprocess.check_output([sys.executable, "-c", send], cwd=tmp_path)
    tracer.reached()
    call = "import marshal, sys, types; types.FunctionType(marshal.loads(sys.stdin.buffer.read()), {})('a')"
    subprocess.run([sys.executable, "-c", call], input=code, check=True)
    assert tracer.reached() == {("verl/device.py", 2)}


def test_the_map_is_read_as_it_was_written(toy_map, tmp_path, monkeypatch):
    (tmp_path / "map").write_text(format_map(toy_map))
    monkeypatch.setattr(reach_map, "map_file", lambda: tmp_path / "map")
    assert load_map.__wrapped__() == toy_map


def test_the_shipped_map_is_of_the_locked_verl():
    assert load_map().subjects["verl"] == identity_of(installed_files(), [])["verl"], "Run `make reach`."


@pytest.mark.parametrize(("id", "name"), [("t[a5]", "t"), ("t[a2-a3-like]", "t[a3-like]")])
def test_a_name_has_no_generation(id, name):
    assert name_of(id) == name


def test_code_that_names_a_chip_runs_unmapped_checks_in_every_generation():
    every = [check("transfer/sync", name, needs=Needs(optional=("slime",))) for name in ("a2", "a5")]
    assert choose_without_map(Change({}, {"slime/a.py": b"chip = 'Ascend950'"}), "slime").of(every) == every
