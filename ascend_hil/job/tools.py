"""The job's one tool, in both forms that verl takes. Only verl imports this."""

from typing import Any

from verl.tools.base_tool import BaseTool
from verl.tools.function_tool import function_tool
from verl.tools.schemas import ToolResponse


def shout(text: str) -> str:
    """Repeats a text in capitals.

    Args:
        text: What to repeat.
    """
    return text.upper()


class Shout(BaseTool):
    async def execute(
        self, instance_id: str, parameters: dict[str, Any], **_: Any
    ) -> tuple[Any, float, dict[str, Any]]:
        return ToolResponse(text=shout(**parameters)), 0.0, {}


if __name__ != "ascend_hil.job.tools":  # verl loads `function_tool_path` as a file, under a name of its own
    function_tool(shout)
