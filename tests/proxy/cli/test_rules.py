import json


def test_a_whole_pasted_error_finds_its_rule(fairlead):
    error = "API Error: 400 messages.57: `tool_use` ids were found without `tool_result` blocks: toolu_01Xy"
    status, out, _ = fairlead("rules", error, "--json")
    assert status == 0
    assert "unanswered-call" in [rule["name"] for rule in json.loads(out)]
