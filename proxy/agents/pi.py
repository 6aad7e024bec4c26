"""pi. It takes no base URL from a variable or a flag, but an extension can replace a provider's."""

import json
import re
from collections import defaultdict

from fairlead.proxy.agents.agent import Agent, Launch, Outlet, Redirect, json_to_merge
from fairlead.proxy.agents.program import options
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.foreign import dig, parse_json, read_json
from fairlead.sanitizers.jsonio import Object, text_at

_APIS = ("anthropic-messages", "openai-completions", "openai-responses", "google-generative-ai")
# The arguments that decide which providers it has.
_OPTIONS = ("--agent-dir", "--extension", "-e", "--provider", "--model", "--api-key")
_SWITCHES = ("--no-extensions", "-ne", "--offline")
_RPC, _QUESTION = "--mode rpc --no-session", b'{"type": "get_available_models"}\n'
_EXTENSION = """export default function (pi) {
  for (const [name, baseUrl] of Object.entries(%s)) pi.registerProvider(name, { baseUrl });
}
"""


class Pi(Agent):
    name = title = "pi"
    tried = ("@earendil-works/pi-coding-agent@1.10.0",)
    config_place = ("PI_CODING_AGENT_DIR", ".pi/agent")
    has_many_providers = True
    commands = ("install", "remove", "uninstall", "update", "list", "config", "auth", "mcp")
    detour_advice = "Log in to the provider before the run, and check that no extension sets its base URL."

    def survey(self) -> list[Outlet]:
        if not self.program or not self.asks_a_model:
            return []
        models = defaultdict(list)
        for model in self._available_models():
            models[text_at(model, "provider")].append(model)
        file = self.config_folder / "models.json"
        own = read_json(file)
        outlets = []
        for name, offered in models.items():
            url, *others = {text_at(model, "baseUrl") for model in offered}
            if others or re.search(r"[{<]", url) or any(model.get("api") not in _APIS for model in offered):
                self.notes.append(f"{name} is left alone: Fairlead does not know its API or its one host")
            else:
                outlets.append(Outlet(name, url, str(file) if dig(own, "providers", name, "baseUrl") else ""))
        return outlets

    def point(self, launch: Launch, to: Redirect) -> None:
        file = to.scratch / "fairlead.js"
        file.write_text(_EXTENSION % json.dumps(to.urls))
        launch.arguments[:0] = ["--extension", str(file)]

    def lasting(self, origin: str) -> str:
        urls = self.lasting_providers(origin, anthropic="")
        providers = {name: {"baseUrl": url} for name, url in urls.items()}
        return json_to_merge(self.config_folder / "models.json", {"providers": providers})

    def _available_models(self) -> list[Object]:
        """Its catalog changes with each release and extensions add to it, so we ask pi itself."""
        given = [
            word for option in options(self.arguments, *_OPTIONS) for word in self.arguments[option.span]
        ]
        given += filter(self.has_flag, _SWITCHES)
        try:
            output = self.ask(_RPC, *given, question=_QUESTION)
        except UserError:
            # pi is the one to complain of a bad argument, which it does when it runs.
            output = self.ask(_RPC, question=_QUESTION)
        for answer in map(parse_json, output.split("\n")):
            if isinstance(models := dig(answer, "data", "models"), list):
                return models
        raise self.error("cannot read pi's settings: `pi --mode rpc` did not list its models")
