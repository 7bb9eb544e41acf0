"""Only a release older than a feature is excused for lacking it."""

import shutil
from collections import Counter
from dataclasses import make_dataclass

import pytest
from folders import write

from ascend_hil.errors import ApiMoved, Cause, NotApplicable
from ascend_hil.record.model import Outcome
from ascend_hil.subjects.features import DELTA_SYNC, missing_in
from ascend_hil.subjects.packages import locate
from tools.runs import run_checks

ONE_STEP = "test_one_step_matches_plain_transformers"


@pytest.mark.parametrize("version", ["0.7.1", "0.8.0", "0.8.0.dev", "0.8.1+local"])
def test_an_older_release_is_excused(version):
    excuse = missing_in(DELTA_SYNC, version).excuse
    assert (excuse.cause, excuse.subject, excuse.since) == (Cause.RELEASE_TOO_OLD, "verl", "0.9.0")


@pytest.mark.parametrize("version", ["0.9", "0.9.0.dev", "0.9.1", "0.10.0.dev", "1.0", "0.0.0", "main", None])
def test_any_other_is_an_error(version):
    assert isinstance(missing_in(DELTA_SYNC, version), ApiMoved)


@pytest.mark.slow
def test_config_options(tmp_path, monkeypatch):
    from ascend_hil.subjects.verl_adapter.training import configured

    monkeypatch.syspath_prepend(write(tmp_path, {"verl/__init__.py": "", "verl/version/version": "0.8.0"}))
    config = make_dataclass("McoreEngineConfig", ["forward_only"])
    assert configured(config, forward_only=True, vanilla_mbridge=False) == config(True)
    with pytest.raises(NotApplicable):
        configured(config, pad_to_length=True)
    for option in ("vanilla_mbridge", "sequence_parallel"):
        with pytest.raises(ApiMoved, match=option):
            configured(config, **{option: True})


@pytest.mark.slow
def test_each_rename_in_verl_is_one_error(tmp_path):
    verl = shutil.copytree(locate("verl", []), tmp_path / "verl")
    (verl / "checkpoint_engine" / "delta_sync").rename(verl / "checkpoint_engine" / "delta_sync2")
    for file in verl.rglob("*.py"):
        text = renamed = file.read_text()
        for name in ("use_torch_compile", "AscendHardwareVersion", "delta_sync"):
            renamed = renamed.replace(name, f"{name}2")
        if renamed != text:
            file.write_text(renamed)
    checks = [
        "suites/identity/test_chips.py",
        "suites/transfer/test_delta.py",
        f"suites/fsdp/test_training.py::{ONE_STEP}",
    ]
    done = run_checks(["-m", "a5", f"--verl={tmp_path}", *checks])
    assert done.status == 1, done.output
    assert Outcome.NOT_APPLICABLE not in {check.outcome for check in done.run.checks}
    errors = Counter((check.area, check.raised.kind) for check in done.run.checks if check.outcome is Outcome.ERROR)
    assert errors == {(area, "ApiMoved"): 1 for area in ("identity", "transfer", "fsdp")}, done.output
