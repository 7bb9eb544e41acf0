"""The two ends of ascend_hil.integrity.verl_job. The loop check runs them inside verl."""

import pytest
import torch

from ascend_hil.integrity import MismatchKind
from ascend_hil.integrity.verl_job import Receiving, Sending

WEIGHTS = {"a": torch.arange(4.0), "b": torch.ones(2, dtype=torch.bfloat16)}


def findings(on_the_way=list, loaded=("a", "b")):
    sending, receiving = Sending(step=7), Receiving()
    for pair in on_the_way(list(sending.signed(WEIGHTS.items()))):
        assert all(name in WEIGHTS for name, _ in receiving.unsigned([pair]))
    receiving.loaded.update(loaded)
    return [(finding.name, finding.look) for finding in receiving.findings(WEIGHTS)]


def test_an_intact_sync_has_no_finding():
    assert findings() == []


def test_a_lost_or_changed_weight_is_named():
    assert findings(lambda stream: stream[1:]) == [("a", MismatchKind.MISSING)]
    assert findings(lambda stream: [("a", torch.zeros(4)), *stream[1:]]) == [("a", MismatchKind.OVERWRITTEN)]


def test_a_parameter_that_the_engine_did_not_load_is_stale():
    assert findings(loaded=["a"]) == [("b", MismatchKind.STALE)]


def test_a_stream_without_its_end_is_never_intact():
    assert [kind for _, kind in findings(lambda stream: stream[:-1])] == [MismatchKind.MISSING]


def test_an_export_that_is_not_sent_whole_fails_in_the_trainer():
    sending = Sending(step=7)
    stream = sending.signed(WEIGHTS.items())
    with pytest.raises(AssertionError, match="step 7"):
        sending.require_sent()
    list(stream)
    sending.require_sent()
