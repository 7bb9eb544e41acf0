import ast

import pytest

from tools.faults.mutants import load_areas, mutants_of, outcome_if_missed, own_lines, statements
from tools.faults.trials import TrialOutcome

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


@pytest.mark.parametrize(
    ("reason", "outcome"),
    [("no effect: it only logs", "no effect"), ("known gap: value heads", "known gap"), ("too hard", "MISSED")],
)
def test_only_a_stated_kind_of_reason_excuses_a_survivor(reason, outcome):
    assert outcome_if_missed(reason) == outcome


def test_every_listed_survivor_has_a_reason_that_counts():
    reasons = [reason for area in load_areas().values() for reason in area.get("survivors", {}).values()]
    assert reasons and [reason for reason in reasons if outcome_if_missed(reason) is TrialOutcome.MISSED] == []
