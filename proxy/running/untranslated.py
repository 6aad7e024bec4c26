"""What `run` and `doctor` say when a server does not have the API that an agent speaks."""

from fairlead.sanitizers.apis import APIS

ADVICE = (
    "use an agent that speaks the server's API, or put a translator such as LiteLLM in front of the server"
)


def not_translated(dialect: str) -> str:
    return (
        f"The server answered 404 to {APIS[dialect].title}. It may speak only another API, "
        "and Fairlead does not translate between APIs."
    )
