"""The loop's agent. verl imports this by the name that the job's config gives."""

from typing import Any

from verl.experimental.agent_loop.single_turn_agent_loop import SingleTurnAgentLoop


class Dictation(SingleTurnAgentLoop):
    """The engine scores a response that the prompt decides, so that two jobs train on the same tokens."""

    async def run(self, sampling_params: dict[str, Any], **sample: Any) -> Any:
        letter = ord("a") + (2 * int(sample["index"]) + sample["session_id"]) % 26
        return await super().run(sampling_params | {"allowed_token_ids": [letter]}, **sample)
