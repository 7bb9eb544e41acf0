"""The two ends of ascend_hil.integrity.verl_job: around a small loader, and inside verl and the real vLLM."""

import json
import tempfile
from pathlib import Path

import pytest
import torch
from new_python import python

from ascend_hil.integrity.verl_job import Receiving, ReceivingAdapter, ReceivingWeights, Sending
from ascend_hil.simulation import runnable_vllm

WEIGHTS = {
    "q": torch.full((2, 4), 1.0),
    "k": torch.full((2, 4), 2.0),
    "down": torch.arange(16.0).reshape(4, 4),
    "expert.0": torch.full((3, 2), 3.0),
    "expert.1": torch.full((3, 2), 4.0),
    "bias": torch.ones(2),
}


class FakeEngine(torch.nn.Module):
    """One of two tensor-parallel ranks, with a fused parameter, transposed experts and a buffer."""

    def __init__(self, ignores=""):
        super().__init__()
        self.qk, self.down, self.experts = (torch.nn.Parameter(torch.zeros(s)) for s in ((2, 4), (4, 2), (2, 2, 3)))
        self.register_buffer("bias", torch.zeros(2))
        self.ignores = ignores

    def load_weights(self, weights):
        for name, weight in weights:
            name = name.replace(".base_layer.", ".")
            if name == self.ignores:
                continue
            if name in ("q", "k"):
                self.qk.data["qk".index(name)] = weight[1]
            elif name == "down":
                self.down.data.copy_(weight[:, 2:])
            else:
                self.experts.data.transpose(1, 2)[int(name[-1])].copy_(weight)


def findings(receiving, handle, exported=WEIGHTS, on_the_way=list):
    stream = on_the_way(list(Sending(step=7).signed((name, each.clone()) for name, each in exported.items())))
    with receiving.watching():
        for bucket in (stream[:3], stream[3:]):
            receiving.take(bucket, handle)
    return [f"{finding.name} {finding.look}" for finding in receiving.findings()]


def synced(before_loading=dict, ignores="", copies_buffers=True, **options):
    engine = FakeEngine(ignores)

    def as_verl(bucket):
        weights = dict(bucket)
        if (bias := weights.pop("bias", None)) is not None and copies_buffers:
            engine.bias.copy_(bias)
        if weights := before_loading(weights):
            engine.load_weights(weights.items())

    return findings(ReceivingWeights(engine), as_verl, **options)


def without(name):
    return lambda weights: {key: value for key, value in weights.items() if key != name}


def test_an_intact_sync_has_no_finding():
    assert synced() == []
    assert synced(lambda weights: {name.replace(".", ".base_layer."): each for name, each in weights.items()}) == []


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (lambda w: {n: t.zero_() if n == "down" else t for n, t in w.items()}, ["down overwritten"]),
        (lambda w: {n: t.bfloat16() if n == "down" else t for n, t in w.items()}, ["down cast"]),
        (lambda w: {{"q": "k", "k": "q"}.get(n, n): t for n, t in w.items()}, ["q shifted", "k shifted"]),
        (without("k"), ["k missing", "qk stale"]),
        (without("expert.1"), ["expert.1 missing", "experts stale"]),
    ],
    ids=["zeroed", "cast", "swapped", "a part dropped", "an expert dropped"],
)
def test_what_happens_just_before_the_loader_is_named(fault, expected):
    assert synced(fault) == expected


@pytest.mark.parametrize(("part", "parameter"), [("k", "qk"), ("expert.0", "experts"), ("down", "down")])
def test_a_part_that_is_never_exported_or_that_the_loader_ignores_is_stale(part, parameter):
    assert synced(exported=without(part)(WEIGHTS)) == synced(ignores=part) == [f"{parameter} stale"]


def test_a_loader_that_is_never_called_received_nothing():
    assert {"q missing", "qk stale", "down stale", "experts stale"} <= set(synced(lambda weights: {}))


def test_a_buffer_counts_only_once_the_engine_holds_it():
    assert synced(copies_buffers=False) == ["bias missing"]


def test_an_adapter_is_verified_where_it_is_built():
    class Adapters:
        @classmethod
        def from_lora_tensors(cls, tensors):
            return cls()

    def built(change):
        held = {}

        def as_verl(bucket):
            held.update(bucket)
            if len(held) == len(WEIGHTS) and (tensors := change(held)):
                Adapters.from_lora_tensors(tensors=tensors)

        return findings(ReceivingAdapter(Adapters), as_verl)

    assert built(dict) == []
    assert built(without("k")) == ["k missing"]
    assert len(built(lambda held: {})) == len(WEIGHTS)


def test_of_a_quantised_engine_only_the_arrival_is_verified_and_claimed():
    assert findings(Receiving(), list) == []
    assert findings(Receiving(), list, on_the_way=lambda stream: stream[1:]) == ["q missing"]
    assert "not verified" in Receiving.claim


def test_a_stream_without_its_end_is_never_intact():
    assert synced(on_the_way=lambda stream: stream[:-1]) == ["the trainer's list of weights missing"]


def test_an_export_that_is_not_sent_whole_fails_in_the_trainer():
    sending = Sending(step=7)
    stream = sending.signed(WEIGHTS.items())
    with pytest.raises(AssertionError, match="step 7"):
        sending.require_sent()
    list(stream)
    sending.require_sent()


@pytest.mark.slow
@pytest.mark.skipif(not runnable_vllm([]), reason="needs the real vLLM")
@pytest.mark.parametrize(("case", "ranks"), [("dense-tp2-shm-awake", 2), ("moe-ep2", 2), ("lora-adapter", 1)])
@pytest.mark.long
def test_in_the_real_vllm_a_healthy_sync_passes_and_each_fault_stops_it(tmp_path, case, ranks):
    check = f"suites/rollout/test_updates.py::test_engine_sleeps_as_configured[a5-{case}]"
    if case == "lora-adapter":  # A5 has no kernels for adapters
        check = check.replace("engine_sleeps_as_configured[a5", "log_probs_are_those_of_transformers[a3")
    options = ["--node=sim", "--level=full", "-p", "no:cacheprovider", f"--run-dir={tmp_path / 'run'}"]
    with tempfile.TemporaryDirectory(prefix="hil-") as scratch:  # short, for the sockets
        variables = {
            "VERL_USE_EXTERNAL_MODULES": "ascend_hil.integrity.verl_job,sync_faults",
            "PYTHONPATH": str(Path(__file__).parent),
            "SYNC_FAULTS": str(tmp_path),
            "TMPDIR": scratch,
        }
        python("-m", "pytest", *options, check, **variables)
    reports = [json.loads(path.read_text()) for path in tmp_path.glob("*.json")]
    assert len(reports) == ranks + (case == "lora-adapter")  # which also syncs its base
    for stopped in reports:
        assert len(stopped) >= 4
        assert [fault for fault, message in stopped.items() if not message] == []
