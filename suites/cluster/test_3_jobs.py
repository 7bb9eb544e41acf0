"""What an RL job does across nodes, by the same rank programs as on one."""

import pytest

from ascend_hil.models.tiny import DENSE
from ascend_hil.training.cases import fsdp
from ascend_hil.training.compare import Comparison
from ascend_hil.training.reference import reference_for
from ascend_hil.training.setups import SDPA, FsdpSetup
from ascend_hil.training.spec import TrainingSpec
from suites.transfer.deliveries import EnginePlan, assert_delivered
from suites.transfer.launches import engines
from suites.transfer.payloads import LONG_RUN


@pytest.mark.usefixtures("verl_trains_qwen3_5")
def test_fsdp_step_across_nodes(members, ranks, subject, measure):
    """With its shards on two nodes, Qwen3.5 gets the log-probs, gradients and weights of plain transformers."""
    spec = TrainingSpec(DENSE)
    traces = ranks.run(fsdp.programs.train, spec, FsdpSetup(ranks=2, attention=SDPA), count=2, nodes=members[:2])
    Comparison(measure, traces, reference_for(spec, ranks, subject)).everything()


@pytest.mark.devices(2)
def test_weights_reach_a_rollout_node(members, ranks, measure):
    """verl's HCCL engine brings every byte from a trainer on one node to two receivers on another."""
    trainer, rollout = members[:2]
    measure.observe("trainer", trainer.name)
    measure.observe("rollout", rollout.name)
    deliveries = ranks.run(
        engines.take_part, EnginePlan("hccl", (LONG_RUN,), schedule="free"), count=3, nodes=[trainer, rollout, rollout]
    )
    assert_delivered(deliveries, LONG_RUN)
