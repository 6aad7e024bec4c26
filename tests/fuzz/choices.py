"""Turns a fuzzer's bytes into decisions, and decisions into damage to a JSON tree."""

import copy
import json

from tests.histories import oddities
from tests.standin import media

VALUES = (
    *(
        None,
        True,
        0,
        -1,
        1.5,
        2**70,
        "",
        " ",
        "x",
        "x" * 3000,
        "é\ud83d",
        "\0",
        "data:",
        "data:,x",
        "http://[",
    ),
    *([], [[]], [None], [""], [{}], {}, {"": {}}, {"type": []}, {"type": "text"}, {"text": None}),
    *("user", "assistant", "system", "tool", "model", "developer", "text", "image", "document", "message"),
    *("tool_use", "tool_result", "function_call", "function_call_output", "reasoning", "compaction"),
    *({"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}, {"$ref": "#"}, {"anyOf": [{}, 1]}),
    media.data_url(media.png()),
)
KEYS = (
    *("type", "role", "content", "parts", "text", "id", "name", "cache_control", "cachePoint", "tool_calls"),
    *("call_id", "source", "output", "input", "status", "system", "tools", "thoughtSignature", "strict"),
    *("properties", "required", "anyOf", "nullable", "previous_response_id", oddities.NOVEL_FIELD),
)


class Choices:
    """Once the bytes run out, every choice is the plainest."""

    def __init__(self, data):
        self._bytes = iter(data)

    def below(self, count):
        number = next(self._bytes, 0)
        return (number if count <= 256 else number << 8 | next(self._bytes, 0)) % count

    def pick(self, options):
        return options[self.below(len(options))]

    def damage(self, tree):
        """Changes one place in the tree."""
        places = list(_places(tree))
        if not places:
            return
        (holder, key), (other, other_key) = self.pick(places), self.pick(places)
        value = copy.deepcopy(self.pick([self.pick(VALUES), other[other_key]]))
        match self.below(6):
            case 0 | 1:
                holder[key] = value
            case 2:
                del holder[key]
            case 3:
                holder[key] = self.pick([[holder[key]], json.dumps(holder[key])])
            case _ if isinstance(holder, list):
                holder.insert(key, value)
            case _:
                holder[self.pick([self.pick(KEYS), str(other_key)])] = value


def _places(node):
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from _places(node[key])
