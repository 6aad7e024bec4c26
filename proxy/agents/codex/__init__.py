"""Codex. It takes no base URL from a variable, but `-c` overrides any key of its config."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from fairlead.proxy.agents.agent import RECALL_SERVER, Agent, Launch, Outlet, RecallServer, Redirect
from fairlead.proxy.agents.codex.sessions import CodexSessions
from fairlead.proxy.agents.shell import comment, has_flag, last_option, options
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.foreign import dig, parse_toml, read_toml
from fairlead.sanitizers.jsonio import Json, Object

SYSTEM_FOLDER = Path("/etc/codex")
_BUILT_IN = ("ollama", "lmstudio", "amazon-bedrock")
# With these, Codex refuses --no-daemon.
_NEED_THE_DAEMON = ("agents", "queue", "remote-control")


class Codex(Agent):
    name = "codex"
    title = "Codex"
    tried = ("@openai/codex@0.177.3",)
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
        if (
            has_flag(self.arguments, "--oss")
            or provider in _BUILT_IN
            or not re.fullmatch(r"[\w-]+", provider)
        ):
            self.notes.append("this provider's URL cannot be overridden: give it an entry in model_providers")
            return []
        keys = ("openai_base_url",) if provider == "openai" else ("model_providers", provider, "base_url")
        url, source = self._find(*keys)
        if source.endswith("managed_config.toml"):
            self.notes.append(f"{source} fixes {keys[-1]}: only its owner can point it here")
            return []
        # A key goes to OpenAI and a subscription to ChatGPT, and the user may yet log in with either.
        return [Outlet(".".join(keys), str(url or "https://api.openai.com/v1"), source, by_request=not url)]

    def launch(self, to: Redirect) -> Launch:
        arguments = _overridden(self.arguments, [f"{key}={url}" for key, url in to.urls.items()])
        if self._warns_of_overrides():
            arguments.insert(0, "--no-daemon")
        return Launch(arguments, self.no_proxy())

    def with_recall(self, launch: Launch, server: RecallServer) -> Launch:
        entry = server.entry() | {"default_tools_approval_mode": "approve"}
        # JSON's strings and lists of them are TOML too.
        overrides = [
            f"mcp_servers.{RECALL_SERVER}.{key}={json.dumps(value, ensure_ascii=False)}"
            for key, value in entry.items()
        ]
        return Launch(_overridden(launch.arguments, overrides), launch.variables)

    def _warns_of_overrides(self) -> bool:
        """Its shared background server takes no `-c`, and it warns of that unless told to do without."""
        if has_flag(self.arguments, "--no-daemon", "--remote", "exec", "e", *_NEED_THE_DAEMON):
            return False
        # Releases from before that server refuse the flag.
        with suppress(UserError):
            return "--no-daemon" in self.ask("--help")
        return False

    def lasting(self, origin: str) -> str:
        file = self.folder("CODEX_HOME", ".codex") / "config.toml"
        outlet = self.outlets[0] if self.outlets else Outlet("openai_base_url", "")
        table, _, key = outlet.setting.rpartition(".")
        where = f"under [{table}]" if table else "at the top, before any [heading]"
        return f"{comment(f'In {outlet.source or file}, {where}:')}\n{key} = {json.dumps(f'{origin}/v1')}"

    def setting(self, *keys: str) -> Json:
        return self._find(*keys)[0]

    def _find(self, *keys: str) -> tuple[Json, str]:
        for source, layer in reversed(list(self._read_layers())):
            if value := dig(layer, *keys):
                return value, source
        return None, ""

    def _read_layers(self) -> Iterator[tuple[str, Object]]:
        """Weakest first. Codex lets no project's config choose the provider."""
        home = self.folder("CODEX_HOME", ".codex")
        files = [SYSTEM_FOLDER / "config.toml"]
        if not has_flag(self.arguments, "--ignore-user-config"):
            files.append(home / "config.toml")
        if profile := last_option(self.arguments, "-p", "--profile"):
            files.append(home / f"{profile.value}.config.toml")
        for file in files:
            layer = read_toml(file)
            yield str(file), layer
            # Where older releases keep a profile.
            name = profile.value if profile else layer.get("profile")
            yield str(file), dig(layer, "profiles", str(name)) or {}
        for override in options(self.arguments, "-c", "--config"):
            key, _, text = override.value.partition("=")
            value = parse_toml(f"value = {text}").get("value", text.strip(" '\""))
            for step in reversed(key.strip().split(".")):
                value = {step: value}
            yield "-c", value
        managed = SYSTEM_FOLDER / "managed_config.toml"
        yield str(managed), read_toml(managed)


def _overridden(arguments: Sequence[str], overrides: list[str]) -> list[str]:
    """Ours follow the user's last override: it wins, and a subcommand's overrides replace earlier ones."""
    place = given.end if (given := last_option(arguments, "-c", "--config")) else 0
    ours = [word for override in overrides for word in ("-c", override)]
    return [*arguments[:place], *ours, *arguments[place:]]
