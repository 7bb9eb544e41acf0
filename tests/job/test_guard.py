"""The live guard, on an optimizer and on batches of its own."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

from ascend_hil.errors import HilError
from ascend_hil.integrity.guard import GAP_VARIABLE, Guard, JobStopped


def train(dtype, rate, updates=3, gradient=1.0, skips=False, scale=0.02):
    weight = torch.nn.Parameter((scale * torch.randn(64, 256, generator=torch.Generator().manual_seed(0))).to(dtype))
    optimizer, guard = torch.optim.AdamW([weight], lr=rate), Guard()
    engine = SimpleNamespace(optimizer=optimizer, engine_config=SimpleNamespace(dtype="bfloat16"))

    def step():
        if not skips:
            optimizer.step()
        return float(weight.grad.float().norm())

    weight.grad = torch.full_like(weight, gradient)
    return [guard.update(engine, step) for _ in range(updates)]


@pytest.mark.parametrize(
    ("dtype", "rate", "more"),
    [
        (torch.float32, 1e-6, {}),
        (torch.float32, 1e-7, {}),
        (torch.float32, 1e-12, {}),  # early in a warm-up
        (torch.float32, 1e-6, {"gradient": 0.0}),  # all rewards alike
        (torch.bfloat16, 1e-3, {}),
        (torch.bfloat16, 1e-6, {"updates": 2}),
    ],
)
def test_job_that_learns_or_has_nothing_to_learn_goes_on(dtype, rate, more):
    assert set(train(dtype, rate, **more)) == {128 * more.get("gradient", 1)}


@pytest.mark.parametrize(
    ("dtype", "more", "words"),
    [
        (torch.bfloat16, {}, r"changed [12]\.\d%"),
        (torch.float32, {"gradient": torch.nan, "skips": True}, "gradient norm nan"),
        (torch.float32, {"gradient": torch.nan, "skips": True, "scale": torch.nan}, "changed 0.0%"),
    ],
)
def test_third_update_that_moves_nothing_stops_the_job(dtype, more, words):
    with pytest.raises(JobStopped, match=words):
        train(dtype, 1e-6, **more)


def stops(step, versions, gap=0.0, mode="sync", threshold=8, hybrid=True, rejects=False, **rollout):
    v1 = {"trainer_mode": mode, "sampler": {"max_off_policy_threshold": threshold}}
    models = {"hybrid_engine": hybrid, "rollout": {"top_p": 1, "temperature": 1} | rollout}
    config = OmegaConf.create({"trainer": {"use_v1": True, "v1": v1}, "actor_rollout_ref": models})
    row = {"response_mask": np.array([1, 0]), "old_log_probs": np.zeros(2), "rollout_log_probs": np.array([gap, 9])}
    if rejects:  # the one token that the engine generated
        config.algorithm = {"rollout_correction": {"rollout_rs": "token_k1"}}
        row = {"response_mask": np.zeros(2), "old_log_probs": np.array([-1, -9]), "rollout_log_probs": [gap - 1, 0]}
        row = {name: np.array(values) for name, values in row.items()}
    batch = SimpleNamespace(versions=versions, rows=lambda *_: [row])
    try:
        Guard().stepped(SimpleNamespace(config=config, global_steps=step), batch)
    except JobStopped:
        return True
    return False


@settings(max_examples=60)
@given(st.integers(1, 30), st.lists(st.integers(0, 12), min_size=1, max_size=4))
def test_a_missed_sync_is_what_the_trainers_mode_cannot_explain(step, lags):
    versions = [step - 1 - lag for lag in lags]
    assert stops(step, versions) == (max(lags) > 0)
    assert stops(step, versions, mode="colocate_async") == (min(lags) > 8)
    assert not stops(step, versions, mode="colocate_async", threshold=None)
    assert not stops(step, versions, hybrid=False)
    assert not stops(step, [None])


@pytest.mark.parametrize(
    ("gap", "rollout", "expected"),
    [
        (0.4, {}, False),
        (-0.6, {}, True),
        (np.nan, {}, True),
        (0.8, {"top_p": 0.7}, False),
        (0.9, {"temperature": 0.6}, False),
        (0.4, {"rejects": True}, False),
        (-11, {"rejects": True}, True),
    ],
)
def test_rollout_that_leaves_the_trainer_stops_the_job(gap, rollout, expected):
    assert stops(1, [0], gap, **rollout) == expected


def test_the_limit_can_be_raised_and_must_be_a_number(monkeypatch):
    monkeypatch.setenv(GAP_VARIABLE, "inf")
    assert not stops(1, [0], 50.0)
    monkeypatch.setenv(GAP_VARIABLE, "off")
    with pytest.raises(HilError, match="is not a number"):
        Guard()
