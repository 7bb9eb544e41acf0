"""`git bisect` beside a checkout, which it must leave as it is."""

import pytest
from folders import commit, git
from toy import contents

from ascend_hil.review.bisection import suspects
from ascend_hil.review.checkout import Checkout


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a checkout")
    commits = [commit(folder, {"verl/__init__.py": str(number)}) for number in range(9)]
    return Checkout("verl", folder), commits


@pytest.mark.parametrize("first_bad", [1, 4, 8])
def test_it_finds_the_first_bad_commit_and_writes_nothing_in_the_checkout(history, tmp_path, first_bad):
    checkout, commits = history
    before = contents(checkout.folder)

    def judge(each):
        return "bad" if int(checkout.files_at(each)["verl/__init__.py"]) >= first_bad else "good"

    assert suspects(checkout, commits[0], commits[-1], judge, tmp_path) == [commits[first_bad]]
    assert contents(checkout.folder) == before


def test_commits_that_cannot_be_judged_stay_suspects(history, tmp_path):
    checkout, commits = history
    marks = dict(zip(commits, ["good"] * 3 + ["skip"] * 2 + ["bad"] * 4, strict=True))
    assert set(suspects(checkout, commits[0], commits[-1], marks.get, tmp_path)) == set(commits[3:6])


def test_a_branch_that_only_lacks_a_fix_of_the_base_has_no_suspect(tmp_path):
    folder = tmp_path / "verl"
    fork, fix = commit(folder, {"a": "0"}), commit(folder, {"a": "fixed"})
    git(folder, "checkout", "-q", fork)
    head = commit(folder, {"b": "0"})
    (tmp_path / "own").mkdir()
    assert suspects(Checkout("verl", folder), fix, head, lambda _: "bad", tmp_path / "own") == []


def test_a_shallow_clone_will_do(history, tmp_path):
    checkout, commits = history
    git(tmp_path, "clone", "-q", "--depth=4", f"file://{checkout.folder}", "shallow")
    (tmp_path / "own").mkdir()
    found = suspects(Checkout("verl", tmp_path / "shallow"), commits[5], commits[8], lambda _: "bad", tmp_path / "own")
    assert found == [commits[6]]
