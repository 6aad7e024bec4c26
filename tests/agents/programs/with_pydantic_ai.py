"""A pydantic-ai agent that knows nothing of Fairlead. Its one tool returns a JPEG, labelled as a PNG."""

import sys
from pathlib import Path

from pydantic_ai import Agent, BinaryContent

agent = Agent("anthropic:claude-opus-5-5")


@agent.tool_plain
def screenshot() -> BinaryContent:
    return BinaryContent(Path(sys.argv[1]).read_bytes(), media_type="image/png")


print(agent.run_sync("What is on the screen?").output)
