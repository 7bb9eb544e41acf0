"""What a right job may do, and the audit once took for a fault."""

import json
import math
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from ascend_hil.algorithm.losses import policy_loss
from ascend_hil.errors import NotCovered
from ascend_hil.job.readings import name_of_the_turns
from ascend_hil.job.record import DENSE, Job
from ascend_hil.job.trial import _audit
from ascend_hil.models.published import published
from ascend_hil.models.toy import Toy
from ascend_hil.ranks.failures import Raised, RankError


@pytest.mark.parametrize(("fall", "slope"), [(2.0, 1 - math.exp(2)), (3.5, 0)])
def test_k3_penalty_has_no_gradient_beyond_its_cap(fall, slope):
    zero = np.zeros((1, 1))
    batch = SimpleNamespace(log_probs=zero - fall, reference=zero, entropy=zero, advantages=zero, counted=zero == 0)
    penalty = {"use_kl_loss": True, "kl_loss_coef": 1, "kl_loss_type": "low_var_kl"}
    options = SimpleNamespace(loss_mode="gpg", loss_agg_mode="token-mean", entropy_coeff=0, **penalty)
    found = policy_loss(SimpleNamespace(batch=batch, values=options, weighted=False))
    assert found["gradient"].item() == pytest.approx(slope, abs=1e-6)


@pytest.mark.parametrize(
    ("logged", "name"),
    [
        (["training/num_turns/mean"], "training/num_turns"),
        (["training/num_turns/mean", "num_turns/mean"], "num_turns"),
        ([], "num_turns"),
    ],
)
def test_turns_are_read_under_the_name_that_this_verl_logs(logged, name):
    assert name_of_the_turns(dict.fromkeys(logged, 2)) == name


def test_model_that_the_reference_cannot_compute_is_a_gap():
    toy = Toy("toy", json.dumps(published("Llama-3.2-3B").config), (), {})
    raised = Raised("RuntimeError", "dtypes differ", origin="transformers/models/llama/modeling_llama.py:forward")
    ranks = Mock(**{"run.side_effect": RankError("rank 0 raised", "", raised)})
    for model, ends_in in ((toy, NotCovered), (DENSE, RankError)):
        with pytest.raises(ends_in):
            _audit(ranks, Job((), model=model), None)
