"""What fuzzing found, each in its smallest form."""

import pytest

from tests.sanitizers.support import mend
from tests.standin.wire import WIRES

C = WIRES["chat"]


@pytest.mark.parametrize("call", ["model", 7, None, ["x"]])
def test_a_call_that_is_no_object_can_be_signed(call):
    reply = [{"role": "assistant", "content": "a", "tool_calls": [call]}]
    [signed] = mend(C, C.user("ask"), reply, C.user("next"), on=["missing-signature"]).history[1][
        "tool_calls"
    ]
    assert signed["extra_content"]["google"]["thought_signature"]
