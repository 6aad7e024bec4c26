"""Codex. It takes no base URL from a variable, but `-c` overrides any key of its config."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from fairlead.proxy.agents.agent import RECALL_SERVER, Agent, Launch, Outlet, RecallServer, Redirect, comment
from fairlead.proxy.agents.codex.sessions import CodexSessions
from fairlead.proxy.agents.program import last_option, options
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.foreign import dig, parse_toml, read_toml
from fairlead.sanitizers.jsonio import Json, text_at

SYSTEM_FOLDER = Path("/etc/codex")
_BUILT_IN = ("ollama", "lmstudio", "amazon-bedrock")
# With these, Codex refuses --no-daemon.
_NEED_THE_DAEMON = ("agents", "queue", "remote-control")


class Codex(Agent):
    name = "codex"
    title = "Codex"
    tried = ("@openai/codex@0.177.3",)
    config_place = ("CODEX_HOME", ".codex")
    store = CodexSessions
    commands = (
        "apply",
        "completion",
        "debug",
        "features",
        "help",
        "login",
        "logout",
        "mcp",
        "plugin",
        "update",
    )
    flags = ("-h", "--help", "-V", "--version")

    def survey(self) -> list[Outlet]:
        provider = str(self.setting("model_provider") or "openai")
        if self.has_flag("--oss") or provider in _BUILT_IN or not re.fullmatch(r"[\w-]+", provider):
            self.notes.append("this provider's URL cannot be overridden: give it an entry in model_providers")
            return []
        keys = ("openai_base_url",) if provider == "openai" else ("model_providers", provider, "base_url")
        url, source = self._find(*keys)
        if source.endswith("managed_config.toml"):
            self.notes.append(f"{source} fixes {keys[-1]}: only its owner can point it here")
            return []
        # A key goes to OpenAI and a subscription to ChatGPT, and the user may yet log in with either.
        return [Outlet(".".join(keys), str(url or "https://api.openai.com/v1"), source, by_request=not url)]

    def point(self, launch: Launch, to: Redirect) -> None:
        for key, url in to.urls.items():
            _override(launch, f"{key}={url}")
        # Its shared background server takes no `-c`, and it warns of that unless told to do without.
        if not self.has_flag("--no-daemon", "--remote", "exec", "e", *_NEED_THE_DAEMON):
            # Releases from before that server refuse the flag.
            with suppress(UserError):
                if "--no-daemon" in self.ask("--help"):
                    launch.arguments.insert(0, "--no-daemon")

    def add_recall(self, launch: Launch, server: RecallServer) -> None:
        entry = server.entry() | {"default_tools_approval_mode": "approve"}
        for key, value in entry.items():
            # JSON's strings and lists of them are TOML too.
            _override(launch, f"mcp_servers.{RECALL_SERVER}.{key}={json.dumps(value, ensure_ascii=False)}")

    def lasting(self, origin: str) -> str:
        outlet = self.outlets[0] if self.outlets else Outlet("openai_base_url", "")
        file = outlet.source or self.config_folder / "config.toml"
        table, _, key = outlet.setting.rpartition(".")
        where = f"under [{table}]" if table else "at the top, before any [heading]"
        return f"{comment(f'In {file}, {where}:')}\n{key} = {json.dumps(f'{origin}/v1')}"

    def setting(self, *keys: str) -> Json:
        return self._find(*keys)[0]

    def _find(self, *keys: str) -> tuple[Json, str]:
        """Returns the value of the strongest layer that has one, and that layer's source."""
        for source, layer in reversed(list(self._read_layers())):
            if value := dig(layer, *keys):
                return value, str(source)
        return None, ""

    def _read_layers(self) -> Iterator[tuple[Path | str, Json]]:
        """Yields the weakest first. Codex lets no project's config choose the provider."""
        files = [SYSTEM_FOLDER / "config.toml"]
        if not self.has_flag("--ignore-user-config"):
            files.append(self.config_folder / "config.toml")
        if profile := self.option("-p", "--profile"):
            files.append(self.config_folder / f"{profile}.config.toml")
        for file in files:
            layer = read_toml(file)
            yield file, layer
            # Older releases keep a profile here.
            yield file, dig(layer, "profiles", profile or text_at(layer, "profile"))
        for override in options(self.arguments, "-c", "--config"):
            key, _, text = override.value.partition("=")
            value = parse_toml(f"value = {text}").get("value", text.strip(" '\""))
            for step in reversed(key.strip().split(".")):
                value = {step: value}
            yield "-c", value
        managed = SYSTEM_FOLDER / "managed_config.toml"
        yield managed, read_toml(managed)


def _override(launch: Launch, setting: str) -> None:
    """Ours follows the user's last override: it wins, and a subcommand's overrides replace earlier ones."""
    place = last_option(launch.arguments, "-c", "--config").span.stop
    launch.arguments[place:place] = ["-c", setting]
