"""The agent loop gives every request a repetition penalty of 1, whatever the config has. Needs verl, on a CPU."""

import asyncio
from unittest.mock import AsyncMock, MagicMock

import numpy as np
from verl import DataProto
from verl.experimental.agent_loop.agent_loop import AgentLoopWorker
from verl.workers.config import RolloutConfig

worker = MagicMock(rollout_config=RolloutConfig(name="vllm", repetition_penalty=1.2), _run_agent_loop=AsyncMock())
asyncio.run(AgentLoopWorker.generate_sequences(worker, DataProto(non_tensor_batch={"index": np.array([0])})))
penalty = worker._run_agent_loop.call_args.args[0]["repetition_penalty"]
print(f"the config has 1.2, and the request {penalty}")
raise SystemExit(penalty != 1.2)
