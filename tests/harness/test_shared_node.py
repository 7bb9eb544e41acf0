"""Other people's devices are left alone, and two runs never meet on one."""

import itertools
import shlex

import pytest
from planted_project import Pytest

from ascend_hil.node.profile import load_profile
from ascend_hil.record.model import Outcome


@pytest.mark.slow
def test_two_runs_with_two_workers_each_never_share_a_device(project, tmp_path, tmp_path_factory):
    one_node = {"ASCEND_HIL_LOCKS": str(tmp_path), "PLANTED_MEETING": str(tmp_path_factory.mktemp("meeting"))}
    started = [Pytest(project, "-k", "shares", "-n2", "--dist=load", on="a5", environment=one_node) for _ in range(2)]
    checks = [check for each in started for check in each.finish().run.checks]

    assert [check.outcome for check in checks] == [Outcome.PASSED] * 12
    uses = [use for check in checks for use in check.device_uses]
    together = [(a, b) for a, b in itertools.combinations(uses, 2) if a.started < b.ended and b.started < a.ended]
    assert together, "the launches never overlapped, so nothing was shown"
    assert [(a, b) for a, b in together if set(a.logical_ids) & set(b.logical_ids)] == []
    assert list(tmp_path.iterdir()) == []


def test_a_busy_device_is_left_alone_and_named(project):
    busy = [device.logical_id for device in load_profile("a2-busy").devices if device.processes]
    done = Pytest(project, "-k", "ends_well", on="a2-busy").finish()
    assert f"device {busy[0]} is left alone: it is busy" in done.output
    assert not set(busy) & set(done.check("test_ends_well[a2]").device_uses[0].logical_ids)


def test_checks_after_a_lost_device_are_not_run(project, tmp_path):
    wrapper = tmp_path / "npu-smi"
    wrapper.write_text(
        '#!/bin/sh\n[ -e "$PLANTED_NOTES/alarm" ] && health=Alarm || health="OK   "\n'
        '"$REAL_SMI" "$@" | sed "s/| OK   /| $health/"\n'
    )
    wrapper.chmod(0o755)
    wrap = ["sh", "-c", f'REAL_SMI=$(command -v npu-smi) PATH={shlex.quote(str(tmp_path))}:$PATH exec "$@"', "sh"]
    done = Pytest(project, "-k", "breaks or last", "--devices=3", on="a5", before=wrap).finish()

    assert [check.outcome for check in done.run.checks] == [Outcome.FAILED, Outcome.NOT_RUN]
    assert "device 3 was lost: its health is Alarm" in done.run.checks[1].message
    assert done.run.nodes[0].simulated


def test_preview_runs_nothing(project):
    done = Pytest(project, "--preview", "--devices=4-5", "-k", "shares or first", on="a3").finish()
    assert done.status == 0, done.output
    assert "A3 on devices 4-5" in done.output
    assert "7 checks, up to 4 devices, about" in done.output
    assert not done.folder.exists()


@pytest.mark.parametrize(
    "selection", [("-m", "a2", "-k", "first"), ("suites/runtime/test_planted.py::test_first[a2]",)]
)
def test_repeat_keeps_one_id_and_counts_passes(project, selection):
    done = Pytest(project, *selection, "--repeat=3").finish()
    assert [(check.id, check.attempt) for check in done.run.checks] == [
        ("suites/runtime/test_planted.py::test_first[a2]", attempt) for attempt in (1, 2, 3)
    ]
    assert "3/3 passed" in done.output
