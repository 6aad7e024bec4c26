"""Codex. It takes no base URL from a variable, but `-c` overrides any key of its config."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from fairlead.proxy.agents.kinds.agent import Agent, Launch, Outlet, Redirect
from fairlead.proxy.agents.kinds.reading import (
    comment,
    dig,
    has_flag,
    last_option,
    options,
    parse_toml,
    read_toml,
)
from fairlead.sanitizers.jsonio import Json, Object

SYSTEM_FOLDER = Path("/etc/codex")
_BUILT_IN = ("ollama", "lmstudio", "amazon-bedrock")


class Codex(Agent):
    title = "Codex"

    def survey(self) -> list[Outlet]:
        self._layers = list(self._read_layers())
        provider = str(self._find("model_provider")[0] or "openai")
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
        ours = [word for key, url in to.urls.items() for word in ("-c", f"{key}={url}")]
        # The last override of a key wins.
        place = given.end if (given := last_option(self.arguments, "-c", "--config")) else 0
        return Launch([*self.arguments[:place], *ours, *self.arguments[place:]], self.no_proxy())

    def lasting(self, origin: str) -> str:
        file = self.folder("CODEX_HOME", ".codex") / "config.toml"
        outlet = self.outlets[0] if self.outlets else Outlet("openai_base_url", "")
        table, _, key = outlet.setting.rpartition(".")
        where = f"under [{table}]" if table else "at the top, before any [heading]"
        return f"{comment(f'In {outlet.source or file}, {where}:')}\n{key} = {json.dumps(f'{origin}/v1')}"

    def _find(self, *keys: str) -> tuple[Json, str]:
        for source, layer in reversed(self._layers):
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
            yield str(file), (layer := read_toml(file))
            # Where older releases keep a profile.
            name = profile.value if profile else layer.get("profile")
            yield str(file), dig(layer, "profiles", str(name)) or {}
        for override in options(self.arguments, "-c", "--config"):
            key, _, text = override.value.partition("=")
            value = parse_toml(f"value = {text}").get("value", text.strip(" '\""))
            for step in reversed(key.strip().split(".")):
                value = {step: value}
            yield "-c", value
        yield str(managed := SYSTEM_FOLDER / "managed_config.toml"), read_toml(managed)
