"""verl imports this in each process of loop.py's job. It adds the reward, fixed responses and one more metric."""

import os
import zlib
from typing import Any

import ray
import ray._private.node

from ascend_hil.integrity.observer import after_import
from suites.rollout.loop import GAP_METRIC, JOB_VARIABLE


def compute_score(solution_str: str, **_: Any) -> float:
    """Anything that differs within a group will do."""
    return zlib.crc32(solution_str.encode()) / 2**32


def _report_the_gap(module: Any) -> None:
    """verl's own metric compares probabilities, which hides any error in an unlikely token."""
    calculate = module.calculate_debug_metrics

    def with_gap(data: Any) -> dict[str, Any]:
        gaps = (data.batch["rollout_log_probs"] - data.batch["old_log_probs"])[data.batch["response_mask"].bool()]
        return calculate(data) | {GAP_METRIC: gaps.abs().max().item()}

    module.calculate_debug_metrics = with_gap


def _fix_the_responses(module: Any) -> None:
    """The engine scores a response that the prompt decides, so that two jobs train on the same tokens."""
    run = module.SingleTurnAgentLoop.run

    async def run_with_one_letter(agent: Any, sampling_params: dict[str, Any], **sample: Any) -> Any:
        letter = ord("a") + (2 * int(sample["index"]) + sample["session_id"]) % 26
        return await run(agent, sampling_params | {"allowed_token_ids": [letter]}, **sample)

    module.SingleTurnAgentLoop.run = run_with_one_letter


after_import("verl.experimental.agent_loop.single_turn_agent_loop", _fix_the_responses)
after_import("verl.utils.debug.metrics", _report_the_gap)
# Even without its dashboard, Ray starts a process that asks cloud metadata addresses where it runs.
ray._private.node.Node.start_api_server = lambda node, **_: setattr(node, "_webui_url", "")
# verl names its sockets in /tmp after this. With Ray's own answer it would remove those of another user's first job.
ray.runtime_context.RuntimeContext.get_job_id = lambda context: os.environ[JOB_VARIABLE]
