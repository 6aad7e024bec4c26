"""What `serve` says when it starts."""

from fairlead.proxy.config.routes import Route, Routes
from fairlead.sanitizers.apis.anthropic import ANTHROPIC
from fairlead.sanitizers.apis.chat import OPENAI
from fairlead.sanitizers.apis.gemini import GEMINI
from fairlead.sanitizers.apis.responses import CHATGPT

_BY_PATH = (
    ("/v1/messages", ANTHROPIC),
    ("/v1/chat/completions", OPENAI),
    ("/v1/responses", OPENAI),
    ("/backend-api/codex/*", CHATGPT),
    ("/v1beta/models/*", GEMINI),
    ("other paths", "the provider that their headers show"),
)


def banner(origin: str, routes: Routes, all_need_keys: bool = False) -> str:
    if held := [name for name, route in routes.named.items() if route.lends_secret]:
        advice = f"Point an agent at {origin}/{held[0]}, with a key from `fairlead keys create NAME`."
    elif not routes.serves_default:
        advice = f"Point an agent at {origin}/{next(iter(routes.named))}."
    else:
        advice = f"""Point an agent here:
  export ANTHROPIC_BASE_URL={origin}
  export OPENAI_BASE_URL={origin}/v1
  export GOOGLE_GEMINI_BASE_URL={origin}"""
        if all_need_keys:
            advice += (
                "\nIt must also send a key from `fairlead keys create NAME`, in the header x-fairlead-key."
            )
    return f"Fairlead is listening on {origin}\n\n{describe_routes(routes)}\n\n{advice}\n"


def describe_routes(routes: Routes) -> str:
    rows = [(f"/{name}/*", f"{route.upstream}{_traits(route)}") for name, route in routes.named.items()]
    default = routes.default
    if not routes.serves_default:
        rows.append(("other paths", "refused"))
    elif default.upstream:
        rows.append(("other paths" if rows else "every path", f"{default.upstream}{_traits(default)}"))
    else:
        rows += [(path, f"{host}{_traits(default)}") for path, host in _BY_PATH]
    width = max(len(path) for path, _ in rows)
    return "\n".join(f"  {path:{width}}  ->  {goes_to}" for path, goes_to in rows)


def _traits(route: Route) -> str:
    policy = route.policy
    traits = [
        policy.mode != "enforce" and f"{policy.mode} mode",
        policy.budget_tokens and f"budget {policy.budget_tokens:,} tokens",
        route.api_key and "holds the provider's key",
        route.allowed_models is not None and f"only {' '.join(route.allowed_models) or 'no model'}",
        route.signer and f"signs for {route.signer.region}",
    ]
    listed = ", ".join(trait for trait in traits if trait)
    return f"  ({listed})" if listed else ""
