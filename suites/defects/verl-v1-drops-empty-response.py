"""An empty response cannot be stored. V1 logs the error, and trains on the rest of the group. Needs verl, on a CPU."""

from verl.experimental.agent_loop.agent_loop import AgentLoopMetrics, AgentLoopOutput

empty = AgentLoopOutput(prompt_ids=[1], response_ids=[], response_mask=[], reward_score=0, metrics=AgentLoopMetrics())
try:
    empty.as_dict()
except IndexError as error:
    raise SystemExit(f"an empty response cannot be stored: {error}") from None
print("the response can be stored")
