import ast

import pytest

from ascend_hil.errors import HilError
from tools.mutation import __main__ as mutation
from tools.mutation.areas import AREAS, Area, plan_of
from tools.mutation.mutants import Mutant, mutants_of, own_lines, statements
from tools.mutation.reach import Reach
from tools.mutation.results import MutantResult, table

SOURCE = '''
LIMIT = 3

def kept(größe, flag=True):
    """A docstring."""
    logger.info("size %d", größe + 1)
    if größe >= LIMIT and not flag:
        flush()
    assert größe > 0
    return größe - 1

def other():
    return 1
'''


def all_mutants():
    return [mutant for statement in statements(SOURCE, ["kept"]) for mutant in mutants_of("m.py", statement)]


def test_each_operator_of_the_named_function_is_changed_once():
    assert {(mutant.old(SOURCE), mutant.new) for mutant in all_mutants()} == {
        ("größe >= LIMIT and not flag", "(größe >= LIMIT or not flag)"),
        ("größe >= LIMIT", "(größe > LIMIT)"),
        ("not flag", "(flag)"),
        ("flush()", "pass"),
        ("größe - 1", "(größe + 1)"),
        ("1", "2"),
    }


def test_every_mutant_compiles_and_differs():
    trees = {ast.dump(ast.parse(mutant.applied_to(SOURCE))) for mutant in all_mutants()}
    assert len(trees - {ast.dump(ast.parse(SOURCE))}) == 6


def test_a_compound_statement_owns_only_its_head():
    assert [list(own_lines(statement)) for statement in statements(SOURCE, ["kept"])] == [[6], [7], [8], [9], [10]]


def test_the_table_counts_a_survivor_only_under_its_stated_kind_of_reason():
    results = [
        MutantResult(True, "no effect: a reason that is no longer needed", caught_by_verl=True),
        MutantResult(True, None, caught_by_verl=None),
        MutantResult(False, "no effect: it only logs", caught_by_verl=False),
        MutantResult(False, "not covered: value heads", caught_by_verl=None),
        MutantResult(False, "too hard", caught_by_verl=None),
    ]
    area = Area("fsdp", Reach([], {}), {}, statements=8, statements_run=6)
    assert table({area: results}).splitlines()[-1] == "| fsdp | 6 of 8 (75%) | 2 of 5 | 1 | 1 | 1 | 1 of 2 | 1 of 2 |"


@pytest.mark.parametrize("area", AREAS)
def test_every_listed_survivor_has_a_reason_that_counts(area):
    reasons = plan_of(area)["survivors"]
    assert [name for name, reason in reasons.items() if MutantResult(False, reason, None).unexplained] == []


def test_a_listed_reason_does_not_excuse_a_run_that_broke(monkeypatch):
    def broken_run(*_):
        raise HilError("the run broke", "See its output.")

    monkeypatch.setattr(mutation, "catching_check", broken_run)
    mutant = Mutant("verl/utils/device.py", 1, (1, 0), (1, 0), "")
    area = Area("ipc", Reach([], {}), {mutant.name: "no effect: it only logs"}, lines_of={mutant: range(1)})
    assert mutation._try(mutant, area, None).unexplained
