"""Claude Code. The `env` block of a settings file beats a real variable, and `--settings` beats the files."""

import json
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from fairlead.proxy.agents.agent import (
    COMMON_OVERFLOWS,
    RECALL_SERVER,
    Agent,
    Habits,
    Launch,
    NoRecall,
    Outlet,
    RecallServer,
    Redirect,
)
from fairlead.proxy.agents.claude.sessions import ClaudeSessions
from fairlead.proxy.agents.shell import before_separator, comment, exports, has_flag, last_option
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.foreign import dig, merged, parse_json, read_json
from fairlead.sanitizers.jsonio import Object, object_at

BASE_URL = "ANTHROPIC_BASE_URL"
_ANTHROPIC = "https://api.anthropic.com"
# The variable that switches a cloud on, and the one that holds its base URL.
_CLOUDS = {
    "CLAUDE_CODE_USE_BEDROCK": "ANTHROPIC_BEDROCK_BASE_URL",
    "CLAUDE_CODE_USE_VERTEX": "ANTHROPIC_VERTEX_BASE_URL",
    "CLAUDE_CODE_USE_FOUNDRY": "ANTHROPIC_FOUNDRY_BASE_URL",
}
_MANAGED_FOLDERS = {
    "darwin": "/Library/Application Support/ClaudeCode",
    "win32": r"C:\Program Files\ClaudeCode",
}
MANAGED_FOLDER = Path(_MANAGED_FOLDERS.get(sys.platform, "/etc/claude-code"))

# With these, the conversation is held by another process, and some parse their own arguments.
_REMOTE_COMMANDS = ("agents", "attach", "gateway", "remote-control", "respawn", "ultrareview")
_REMOTE_FLAGS = ("--bg", "--background", "--cloud", "--desktop")
_OVERFLOWS = r"capability_rejected: prompt_too_long|input token count is \d+ but model only supports"


class ClaudeCode(Agent):
    name = "claude"
    title = "Claude Code"
    tried = ("@anthropic-ai/claude-code@2.1.358",)
    store = ClaudeSessions
    habits = Habits("x-claude-code-session-id", "claude-cli/", {400: f"{COMMON_OVERFLOWS}|{_OVERFLOWS}"})
    commands = (
        *("accept-program", "auth", "auto-mode", "doctor", "import", "install", "kill", "logs", "mcp"),
        *("plugin", "plugins", "purge", "rm", "setup-token", "stop", "update", "upgrade"),
    )

    def survey(self) -> list[Outlet]:
        # Which file sets each variable.
        self._sources: dict[str, str] = {}
        home = self.folder("CLAUDE_CONFIG_DIR", ".claude")
        state = self.folder("CLAUDE_CONFIG_DIR", "") / ".claude.json"
        chosen = last_option(self.arguments, "--setting-sources")
        scopes = chosen.value.split(",") if chosen else ["user", "project", "local"]
        known = read_json(state)
        self._apply(state, known)
        if "user" in scopes:
            self._apply(home / "settings.json")
        doubt = ""
        for file in self._project_files(scopes):
            if file.parent == home and file.name == "settings.json":
                continue
            if self._trusts_folder(known):
                self._apply(file)
            elif {BASE_URL, *_CLOUDS, *_CLOUDS.values()} & object_at(read_json(file), "env").keys():
                doubt = f"{file} sets the provider, and Claude Code does not trust this folder yet"
        self._apply("--settings", self._flag_settings())
        managed = [
            MANAGED_FOLDER / "managed-settings.json",
            *sorted(MANAGED_FOLDER.glob("managed-settings.d/*.json")),
        ]
        for file in managed:
            self._apply(file)

        outlet = self._outlet()
        if outlet.source in map(str, managed):
            self.notes.append(f"{outlet.source} fixes {outlet.setting}: only its owner can point it here")
            return []
        if self.env.get("CLAUDE_CODE_CLIENT_CERT"):
            doubt = "Claude Code presents a client certificate, which Fairlead cannot"
        return [replace(outlet, doubt=doubt or outlet.doubt)]

    def launch(self, to: Redirect) -> Launch:
        variables = {**to.urls, **self.no_proxy(), **self._restored(to.upstream)}
        if not variables.keys() & self._sources.keys():
            return Launch(self.arguments, variables)
        # Only the last --settings counts, so the user's own goes into ours.
        file = to.scratch / "settings.json"
        file.write_text(json.dumps(merged(self._flag_settings(), {"env": variables})))
        given = last_option(self.arguments, "--settings")
        start, end = (given.start, given.end) if given else (0, 0)
        return Launch([*self.arguments[:start], "--settings", str(file), *self.arguments[end:]], variables)

    def with_recall(self, launch: Launch, server: RecallServer) -> Launch:
        if has_flag(self.arguments, *_REMOTE_FLAGS) or self.starts_with(*_REMOTE_COMMANDS):
            return launch
        if has_flag(self.arguments, "--strict-mcp-config", "--safe-mode", "--restricted"):
            raise NoRecall("the arguments restrict Claude Code's MCP servers")
        if (managed := MANAGED_FOLDER / "managed-mcp.json").exists():
            raise NoRecall(f"{managed} fixes Claude Code's MCP servers")
        # Both options add to the user's own. Without the "=", they would take the prompt for a value.
        servers = json.dumps({"mcpServers": {RECALL_SERVER: server.entry()}})
        file = server.ticket.with_name("mcp.json")
        file.write_text(servers)
        ours = [f"--mcp-config={file}", f"--allowedTools=mcp__{RECALL_SERVER}__recall"]
        return Launch([*ours, *launch.arguments], launch.variables)

    def session_bound_to_its_tools(self) -> str | None:
        if self._defers_tools() or not has_flag(self.arguments, "-c", "--continue", "-r", "--resume"):
            return None
        given = last_option(self.arguments, "-r", "--resume")
        if given and not given.value.startswith("-"):
            return Path(given.value).stem
        # The user has yet to pick one, and the newest is the likeliest.
        return self.newest_session()

    def _defers_tools(self) -> bool:
        """With tool search, a new MCP tool is announced in a new message, and nothing before that changes."""
        return (
            self.env.get("ENABLE_TOOL_SEARCH", "true").lower() in ("true", "1")
            and self._outlet().setting == BASE_URL
            and not any(map(self._is_on, ("CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS", "CLAUDE_CODE_SIMPLE")))
            and not has_flag(self.arguments, "--bare", "--tools")
            and not any("ToolSearch" in word for word in before_separator(self.arguments))
        )

    def lasting(self, origin: str) -> str:
        outlet = self._outlet()
        variables = {outlet.setting: f"{origin}/v1" if "VERTEX" in outlet.setting else origin}
        variables |= self._restored()
        file = self._sources.get(outlet.setting)
        where = (
            f"{file} sets {outlet.setting}, and beats any variable. Change it there:"
            if file
            else f"Or, for every shell and editor, add to {self.folder('CLAUDE_CONFIG_DIR', '.claude')}"
            "/settings.json:"
        )
        return f"{exports(variables)}\n{comment(where)}\n{comment(json.dumps({'env': variables}))}"

    def _outlet(self) -> Outlet:
        cloud = next((name for switch, name in _CLOUDS.items() if self._is_on(switch)), None)
        if cloud is None:
            return self.variable(BASE_URL, _ANTHROPIC, self._sources)
        outlet = self.variable(cloud, "", self._sources)
        signs = not (self.env.get("AWS_BEARER_TOKEN_BEDROCK") or self._is_on("CLAUDE_CODE_SKIP_BEDROCK_AUTH"))
        if "BEDROCK" in cloud and signs:
            doubt = "a repair would void its AWS signature (`fairlead serve` can sign, with aws_sign)"
            return replace(outlet, doubt=doubt)
        return outlet if outlet.url else replace(outlet, doubt="the cloud's host is not known")

    def _restored(self, upstream: str | None = None) -> dict[str, str]:
        """Older releases switch tool search off behind any base URL, in case a gateway drops its blocks."""
        outlet = self._outlet()
        direct = outlet.setting == BASE_URL and (upstream or outlet.url).rstrip("/") == _ANTHROPIC
        return {"ENABLE_TOOL_SEARCH": "true"} if direct and "ENABLE_TOOL_SEARCH" not in self.env else {}

    def _apply(self, source: Path | str, settings: Object | None = None) -> None:
        settings = read_json(Path(source)) if settings is None else settings
        for name, value in object_at(settings, "env").items():
            self.env[name], self._sources[name] = str(value), str(source)

    def _project_files(self, scopes: list[str]) -> Iterator[Path]:
        if "project" in scopes:
            yield self.cwd / ".claude/settings.json"
        if "local" in scopes:
            yield self.cwd / ".claude/settings.local.json"
            if root := next((folder for folder in self.upwards if (folder / ".git").exists()), None):
                yield root / ".claude/settings.local.json"

    def _trusts_folder(self, known: Object) -> bool:
        """A repository must not choose where the user's key goes before Claude Code would let it."""
        return has_flag(self.arguments, "-p", "--print") or any(
            dig(known, "projects", folder.as_posix(), "hasTrustDialogAccepted") for folder in self.upwards
        )

    def _flag_settings(self) -> Object:
        if not (given := last_option(self.arguments, "--settings")):
            return {}
        if given.value.lstrip().startswith("{"):
            return parse_json(given.value)
        if not (file := self.cwd / given.value).exists():
            raise UserError(f"--settings: there is no file {given.value}")
        # A pipe, as in `--settings <(...)`, can be read only once, and that is for Claude Code to do.
        return read_json(file) if file.is_file() else {}

    def _is_on(self, name: str) -> bool:
        return self.env.get(name, "").lower() in ("1", "true", "yes", "on")
