"""An OpenAI Agents SDK agent that knows nothing of Fairlead. Its last run died during a tool call."""

from agents import Agent, Runner, function_tool


@function_tool
def tide(port: str) -> str:
    return f"High water at {port} is at noon."


history = [
    {"role": "user", "content": "When is high water?"},
    {"type": "function_call", "call_id": "call_lost", "name": "tide", "arguments": '{"port": "Brest"}'},
    {"role": "user", "content": "Are you still there?"},
]
print(Runner.run_sync(Agent(name="Pilot", model="gpt-5.5", tools=[tide]), history).final_output)
