"""slime's choice of weight sync: what its validator accepts, and what its docs tell people to use."""

import pytest

from ascend_hil.checks import Cause, Excuse, Mismatch, NotCovered
from ascend_hil.subjects.slime_docs import advice_in_checkout
from suites.transfer.launches import slime

pytestmark = [pytest.mark.optional("slime"), pytest.mark.usefixtures("slime_checkout")]

SHARED, LOCAL = "--update-weight-disk-dir=shared", "--update-weight-local-checkpoint-dir=local"
RELEASE = ("--release-train", "--save=saved")


def flags(mode, transport, *more):
    return (f"--update-weight-mode={mode}", f"--update-weight-transport={transport}", *more)


ACCEPTED = {
    "defaults": (),
    "full-nccl": flags("full", "nccl"),
    "full-nccl-colocated": flags("full", "nccl", "--colocate"),
    "full-disk": flags("full", "disk", SHARED),
    "full-disk-pulled": flags("full", "disk", SHARED, LOCAL),
    "full-disk-colocated": flags("full", "disk", SHARED, "--colocate"),
    "full-disk-released": flags("full", "disk", SHARED, *RELEASE),
    "delta-disk": flags("delta", "disk", SHARED, LOCAL),
}
# The flags, and what the refusal must name.
REJECTED = {
    "delta-nccl": (flags("delta", "nccl", SHARED, LOCAL), "requires --update-weight-transport=disk"),
    "delta-by-default": (("--update-weight-mode=delta", SHARED, LOCAL), "requires --update-weight-transport=disk"),
    "delta-colocated": (flags("delta", "disk", SHARED, LOCAL, "--colocate"), "--colocate"),
    "delta-without-local-dir": (flags("delta", "disk", SHARED), "--update-weight-local-checkpoint-dir"),
    "delta-without-shared-dir": (flags("delta", "disk", LOCAL), "--update-weight-disk-dir"),
    "delta-released": (flags("delta", "disk", SHARED, LOCAL, *RELEASE), "--release-train"),
    "full-without-shared-dir": (flags("full", "disk"), "--update-weight-disk-dir"),
    "full-nccl-released": (flags("full", "nccl", *RELEASE), "--release-train"),
    "unknown-mode": (flags("sparse", "disk", SHARED, LOCAL), "--update-weight-mode"),
    "unknown-transport": (flags("full", "rdma"), "--update-weight-transport"),
}


@pytest.fixture
def rejections(ranks):
    commands = ACCEPTED | {case: command for case, (command, _) in REJECTED.items()}
    return dict(zip(commands, ranks.run(slime.rejections, list(commands.values()), shared=True)[0], strict=True))


@pytest.fixture
def advice(slime_checkout):
    if not (slime_checkout / "docs").is_dir():
        raise NotCovered(
            "this slime has no docs folder",
            "Give a whole checkout with --slime=PATH.",
            Excuse(Cause.SUBJECT_ABSENT, "slime", "docs"),
        )
    found = advice_in_checkout(slime_checkout)
    assert found, "slime's docs name no mode and transport: the flags may have been renamed"
    return found


@pytest.mark.parametrize("case", ACCEPTED)
def test_slime_accepts_a_sync_that_it_can_do(rejections, case):
    """Each pair of mode and transport that has an updater gets past the parser and the validator."""
    assert rejections[case] is None


@pytest.mark.parametrize("case", REJECTED)
def test_slime_rejects_a_sync_that_it_cannot_do(rejections, case):
    """A job that could not sync is stopped before it starts, by a message that names the flag at fault."""
    assert REJECTED[case][1] in (rejections[case] or "slime accepted it")


def test_slime_docs_recommend_only_what_it_accepts(ranks, advice, measure):
    """Every pair of mode and transport in the English and Chinese docs and in the scripts passes the validator."""
    measure.record("pairs recommended", len(advice))
    pairs = sorted({each.pair for each in advice})
    (reasons,) = ranks.run(slime.rejections, [flags(*pair, SHARED, LOCAL) for pair in pairs])
    if stale := [each for each in advice if reasons[pairs.index(each.pair)] is not None]:
        message = "\n".join(["slime recommends what its validator rejects:", *map(str, stale)])
        raise Mismatch(message, rejected=sorted([each.page, *each.pair] for each in stale))


def test_slime_docs_agree_in_both_languages(advice, measure):
    """No page recommends wholly different pairs in Chinese and in English. A translation that lags is only recorded."""
    english, chinese = (_pairs_by_page(advice, folder) for folder in ("docs/en/", "docs/zh/"))
    assert english, "the English docs recommend nothing"
    if lagging := sorted(page for page in english.keys() | chinese.keys() if english.get(page) != chinese.get(page)):
        measure.observe("pages whose translation differs", ", ".join(lagging))
    conflicts = sorted(page for page in english.keys() & chinese.keys() if english[page].isdisjoint(chinese[page]))
    assert not conflicts, f"the two languages have no pair in common on {', '.join(conflicts)}"


def _pairs_by_page(advice, folder):
    pairs = {}
    for each in advice:
        if each.page.startswith(folder):
            pairs.setdefault(each.page.removeprefix(folder), set()).add(each.pair)
    return pairs
