"""The order of messages, calls and results on the Messages API."""

from itertools import takewhile
from typing import NamedTuple

from tests.standin.checks.anthropic_shapes import SERVER_CALLS, SERVER_RESULTS, THINKING
from tests.standin.checks.base import repeated
from tests.standin.checks.claude import MODIFIED
from tests.standin.refusal import require


class Turn(NamedTuple):
    """A run of messages of one role."""

    role: str
    index: int
    merged_index: int
    # Each with its path.
    blocks: list

    def of(self, *kinds):
        return [(path, block) for path, block in self.blocks if block["type"] in kinds]

    @property
    def kinds(self):
        return [block["type"] for _, block in self.blocks]

    def merged_path(self, block):
        position = next(index for index, (_, each) in enumerate(self.blocks) if each is block)
        return f"messages.{self.merged_index}.content.{position}"


def check_history(turns, body, quirks):
    _system_messages(turns, quirks)
    _pairs(turns, continues=(body.get("thread") or {}).get("type") == "continue")
    _server_pairs(turns)
    _thinking(turns, quirks.thinking_in_tool_loops and (body.get("thinking") or {}).get("type") == "enabled")


def _system_messages(turns, quirks):
    for before, turn, after in zip([None, *turns], turns, [*turns[1:], None], strict=False):
        if turn.role != "system":
            continue
        path = f"messages.{turn.index}"
        require(quirks.system_role, f"{path}: role 'system' is not supported on this model")
        require(
            before and (before.role == "user" or set(before.kinds[-1:]) & set(SERVER_RESULTS)),
            f"{path}: role 'system' must follow a 'user' message or an 'assistant' message ending in a server "
            "tool result",
        )
        require(
            after is None or after.role == "assistant",
            f"{path}: role 'system' must precede an 'assistant' message or end the array",
        )


def _pairs(turns, continues):
    used, running, awaited = set(), set(), {}
    for position, turn in enumerate(turns):
        answered = set()
        for path, block in turn.of("tool_result"):
            call_id = block["tool_use_id"]
            require(
                call_id in awaited or call_id in running or (continues and call_id not in used),
                f"{path}: unexpected `tool_use_id` found in `tool_result` blocks: {call_id}. Each `tool_result` "
                "block must have a corresponding `tool_use` block in the previous message.",
            )
            require(
                call_id not in answered,
                f"{path}: each tool_use must have a single result. Found multiple `tool_result` blocks with id: "
                f"{call_id}",
            )
            require(
                call_id not in awaited or awaited[call_id] == block.get("toolset_name"),
                f"{path}: `toolset_name` must match that of the `tool_use` block",
            )
            answered.add(call_id)
            (running.add if block.get("status") == "running" else running.discard)(call_id)
        awaited = {}
        for path, block in turn.of("tool_use"):
            require(block["id"] not in used, f"{path}: `tool_use` ids must be unique")
            used.add(block["id"])
            awaited[block["id"]] = block.get("toolset_name")
        following = (block for after in turns[position + 1 : position + 2] for _, block in after.blocks)
        leading = {
            block["tool_use_id"] for block in takewhile(lambda b: b["type"] == "tool_result", following)
        }
        missing = ", ".join(str(call_id) for call_id in awaited if call_id not in leading)
        require(
            awaited.keys() <= leading,
            f"messages.{turn.index}: `tool_use` ids were found without `tool_result` blocks immediately after: "
            f"{missing}. Each `tool_use` block must have a corresponding `tool_result` block in the next message.",
        )


def _server_pairs(turns):
    """A server call may wait for its result while the client answers calls of its own."""
    pending = {}
    for turn in turns:
        if turn.role == "user" and set(turn.kinds) != {"tool_result"}:
            for call_id, (path, name) in pending.items():
                require(
                    False,
                    f"{path}: `{name}` tool use with id `{call_id}` was found without a corresponding "
                    f"`{name}_tool_result` block",
                )
        for path, block in turn.of(*SERVER_CALLS, *SERVER_RESULTS):
            if block["type"] in SERVER_CALLS:
                pending[block["id"]] = path, block["name"]
            else:
                require(
                    pending.pop(block["tool_use_id"], None),
                    f"{path}: unexpected `tool_use_id` found in `{block['type']}` blocks: {block['tool_use_id']}",
                )


def _thinking(turns, required_in_loops):
    opener = None
    for turn in turns:
        if turn.role == "user" and not turn.of("tool_result"):
            opener = None
        if turn.role != "assistant" or not turn.blocks:
            continue
        opener = opener or turn
        path = f"messages.{turn.merged_index}"
        require(
            turn.kinds[-1] != "thinking",
            f"{path}: The final block in an assistant message cannot be `thinking`.",
        )
        require(not repeated([block for _, block in turn.of("thinking")]), f"{path}.content.1: {MODIFIED}")
    if required_in_loops and opener and opener is not turns[-1]:
        require(
            opener.kinds[0] in THINKING,
            f"messages.{opener.merged_index}.content.0.type: Expected `thinking` or `redacted_thinking`, but "
            f"found `{opener.kinds[0]}`.",
        )
