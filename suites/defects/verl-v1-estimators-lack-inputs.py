"""The V1 trainer never fetches what ReMax, GDPO and the token baselines need. Needs verl, on a CPU."""

import contextlib
from types import SimpleNamespace
from typing import Any
from unittest.mock import Mock, patch

from verl.trainer.ppo.v1 import trainer_base

queue = Mock(**{"kv_batch_get.side_effect": StopIteration})  # type: ignore[call-overload]
trainer: Any = SimpleNamespace()
with patch.object(trainer_base, "tq", queue), contextlib.suppress(StopIteration):
    trainer_base.PPOTrainer._compute_advantage(trainer, SimpleNamespace(keys=[], partition_id="train"), {})
fetched = queue.kv_batch_get.call_args.kwargs["select_fields"]
lacking = sorted({"reward_baselines", "prompts", "sum_pi_squared"} - set(fetched))
print(f"whatever the estimator, it fetches {fetched}, and not {lacking}")
raise SystemExit(bool(lacking))
