"""OpenCode 1 and 2. A variable overrides its config, and we ask OpenCode itself what that config is."""

import json
import os
import re
from collections import defaultdict
from copy import copy

from fairlead.proxy.agents.agent import (
    COMMON_OVERFLOWS,
    RECALL_SERVER,
    Agent,
    Habits,
    Launch,
    Outlet,
    RecallServer,
    Redirect,
    json_to_merge,
)
from fairlead.proxy.agents.opencode.catalog import (
    INLINE_CONFIG,
    Model,
    data_folder,
    is_version_2,
    models,
    provider_in,
    query,
    read_config,
)
from fairlead.proxy.agents.opencode.sessions import OpenCodeSessions
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.foreign import dig, merged, parse_json, read_json
from fairlead.sanitizers.jsonio import Object, object_at, text_at

# Version 1's SDKs for the APIs that Fairlead reads, with the variable and the default for their base URL.
_PACKAGES = {
    "@ai-sdk/anthropic": ("ANTHROPIC_BASE_URL", "https://api.anthropic.com/v1"),
    "@ai-sdk/openai": ("OPENAI_BASE_URL", "https://api.openai.com/v1"),
    "@ai-sdk/google": ("", "https://generativelanguage.googleapis.com/v1beta"),
    "@ai-sdk/openai-compatible": ("", ""),
    "@openrouter/ai-sdk-provider": ("", "https://openrouter.ai/api/v1"),
}
# Version 2's own clients all tell their base URL. Those left out sign requests, or have an API of their own.
_CLIENTS = re.compile(r"@opencode/ai/providers/(?!amazon|azure|google-vertex|cloudflare|cohere|vercel)")
# These start a server of their own, and every other command of version 2 goes to the shared one.
_SERVERS = ("serve", "web", "acp")
# The flags that may stand before a command or a folder: those that the next word belongs to, and the others.
_OPTIONS = re.compile(
    r"-m|-s|--(model|session|prompt|agent|log-level|port|hostname|mdns-domain|replay-limit)"
)
_SWITCHES = re.compile(r"-c|--(continue|fork|pure|print-logs|mdns|auto|mini|no-replay|standalone|[\w-]+=.*)")
_LOGINS = "select integration_id from credential where json_extract(value, '$.type') = 'oauth'"


class OpenCode(Agent):
    name = "opencode"
    title = "OpenCode"
    tried = ("opencode-ai@1.19.5", "@opencode/cli@2.2.5")
    config_place = ("XDG_CONFIG_HOME", ".config")
    store = OpenCodeSessions
    habits = Habits(
        "x-opencode-session-id",
        "opencode/",
        {
            200: r"prompt is too long|exceeds the context window",
            None: rf"{COMMON_OVERFLOWS}|prompt too long; exceeded max context length|exceeds the limit of \d",
        },
        # It reads only the outer message of a gateway's error, and waits out whatever names a rate limit.
        misread=r"^Provider returned error|rate.limit|too many requests",
        needs_tools=True,
    )
    has_many_providers = True
    commands = (
        *("auth", "completion", "db", "debug", "export", "import", "mcp", "models", "plugin", "providers"),
        *("session", "stats", "uninstall", "upgrade"),
    )

    def starts_with(self, *commands: str) -> bool:
        return self._first_word in commands

    @property
    def asks_a_model(self) -> bool:
        # Version 1 would take these for the names of folders.
        is_new_command = self.starts_with("pair", "reload", "service", "update") and is_version_2(self)
        return super().asks_a_model and not is_new_command

    def survey(self) -> list[Outlet]:
        """Only the providers that are connected count: to name another in the config would switch it on."""
        # The shared server, which some commands start, would outlive our port.
        if not self.program or not self.asks_a_model:
            return []
        if self.has_flag("--server") or self.starts_with("attach"):
            self.notes.append("the server that it connects to makes the requests: start that one with `run`")
            return []
        flags, there = ["--pure"] if self.has_flag("--pure") else [], self._in_project()
        offered = defaultdict(list)
        for model in models(there, *flags):
            offered[model.provider].append(model)
        if is_version_2(self):
            self._config = read_config(self, there.cwd)
            logins = [name for (name,) in query(self, _LOGINS)]
        else:
            printed = there.ask("debug config", *flags)
            self._config = parse_json(printed[printed.find("{") :])
            saved = read_json(data_folder(self) / "auth.json")
            logins = [name for name, login in saved.items() if text_at(login, "type") == "oauth"]

        outlets = []
        for name, used in offered.items():
            outlet, *others = map(self._outlet, used)
            is_known = all(model.package in _PACKAGES or _CLIENTS.match(model.package) for model in used)
            if name in logins:
                self.notes.append(f"{name} is left alone: the plugin that logged it in chooses its host")
            elif not is_known or any(other != outlet for other in others):
                self.notes.append(f"{name} is left alone: Fairlead does not know its SDK or its one host")
            else:
                outlets.append(outlet)
        return outlets

    def point(self, launch: Launch, to: Redirect) -> None:
        text = self.env.get(INLINE_CONFIG) or "{}"
        inline = parse_json(text)
        if not inline and text.strip() != "{}":
            raise UserError(f"{INLINE_CONFIG} must hold a JSON object, so that Fairlead can add to it")
        launch.variables[INLINE_CONFIG] = json.dumps(merged(inline, self._pointing(to.urls)))
        # The shared server has read its config already, so it would go round us.
        if is_version_2(self) and not (self.has_flag("--standalone") or self.starts_with(*_SERVERS)):
            launch.arguments.insert(0, "--standalone")

    def add_recall(self, launch: Launch, server: RecallServer) -> None:
        entry = server.entry()
        command = [entry["command"], *entry["args"]]
        ours: Object = {"mcp": {RECALL_SERVER: {"type": "local", "command": command}}}
        # A headless run rejects what it would ask about. A rule that denies every tool still holds.
        if dig(self._config, "permission", "*") == "ask":
            ours["permission"] = {"*": "ask", f"{RECALL_SERVER}_recall": "allow"}
        launch.variables[INLINE_CONFIG] = json.dumps(
            merged(parse_json(launch.variables[INLINE_CONFIG]), ours)
        )

    def session_bound_to_its_tools(self) -> str | None:
        # Version 2 announces a new MCP tool in a new message, and nothing before that changes.
        if is_version_2(self):
            return None
        if given := self.option("-s", "--session"):
            return given
        return self.newest_session() if self.has_flag("-c", "--continue") else None

    def saved_sessions(self) -> dict[str, float]:
        return Agent.saved_sessions(self._in_project())

    def lasting(self, origin: str) -> str:
        file = self.config_folder / "opencode/opencode.json"
        return json_to_merge(file, self._pointing(self.lasting_providers(origin, anthropic="/v1")))

    def _outlet(self, model: Model) -> Outlet:
        provider = provider_in(self._config, model.provider)
        if own := dig(provider, "settings", "baseURL") or dig(provider, "options", "baseURL"):
            # Version 2's list has the config in it already.
            return Outlet(model.provider, model.url if is_version_2(self) else own, "its config")
        variable, default = _PACKAGES.get(model.package, ("", ""))
        if not model.url and self.env.get(variable):
            return Outlet(model.provider, self.env[variable], f"${variable}")
        url = model.url or default
        return Outlet(model.provider, "" if "${" in url else url)

    def _pointing(self, urls: dict[str, str]) -> Object:
        if not is_version_2(self):
            return {"provider": {name: {"options": {"baseURL": url}} for name, url in urls.items()}}
        providers: Object = {}
        for name, url in urls.items():
            pointed = {"settings": {"baseURL": url}}
            # A model's own URL would beat its provider's.
            configured = object_at(provider_in(self._config, name), "models")
            providers[name] = pointed | ({"models": dict.fromkeys(configured, pointed)} if configured else {})
        return {"providers": providers}

    @property
    def _first_word(self) -> str:
        """It is the command or the folder, unless an unknown flag comes first and may take it as a value."""
        words = iter(self.arguments)
        for word in words:
            if _OPTIONS.fullmatch(word):
                next(words, "")
            elif not _SWITCHES.fullmatch(word):
                return word
        return ""

    def _in_project(self) -> Agent:
        """Returns OpenCode in the folder that `opencode FOLDER` or `opencode run --dir FOLDER` works in."""
        named = "" if self.starts_with("run", "mini", "github", "pr", *_SERVERS) else self._first_word
        folder = self.cwd / self.option("--dir", default=named)
        there = copy(self)
        if os.path.isdir(folder):
            there.cwd = folder.resolve()
        return there
