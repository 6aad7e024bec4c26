"""Claude Code. The `env` block of a settings file beats a real variable, and `--settings` beats the files."""

import json
import sys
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
    comment,
    exports,
)
from fairlead.proxy.agents.claude.sessions import ClaudeSessions
from fairlead.proxy.agents.program import before_separator, last_option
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
    config_place = ("CLAUDE_CONFIG_DIR", ".claude")
    store = ClaudeSessions
    habits = Habits("x-claude-code-session-id", "claude-cli/", {400: f"{COMMON_OVERFLOWS}|{_OVERFLOWS}"})
    commands = (
        *("accept-program", "auth", "auto-mode", "doctor", "import", "install", "kill", "logs", "mcp"),
        *("plugin", "plugins", "purge", "rm", "setup-token", "stop", "update", "upgrade"),
    )

    def survey(self) -> list[Outlet]:
        state_file = self.folder("CLAUDE_CONFIG_DIR", "") / ".claude.json"
        user_file = self.config_folder / "settings.json"
        scopes = self.option("--setting-sources", default="user,project,local").split(",")
        state = read_json(state_file)
        self._apply(state_file, state)
        if "user" in scopes:
            self._apply(user_file, read_json(user_file))
        doubt = ""
        for file in self._project_files(scopes):
            settings = {} if file == user_file else read_json(file)
            if self._trusts_folder(state):
                self._apply(file, settings)
            elif object_at(settings, "env").keys() & {BASE_URL, *_CLOUDS, *_CLOUDS.values()}:
                doubt = f"{file} sets the provider, and Claude Code does not trust this folder yet"
        self._apply("--settings", self._flag_settings())
        managed = [
            MANAGED_FOLDER / "managed-settings.json",
            *sorted(MANAGED_FOLDER.glob("managed-settings.d/*.json")),
        ]
        for file in managed:
            self._apply(file, read_json(file))

        cloud = next((name for switch, name in _CLOUDS.items() if self._is_on(switch)), None)
        self._outlet = outlet = self.variable(cloud) if cloud else self.variable(BASE_URL, _ANTHROPIC)
        if Path(outlet.source) in managed:
            self.notes.append(f"{outlet.source} fixes {outlet.setting}: only its owner can point it here")
            return []
        is_unsigned = self.env.get("AWS_BEARER_TOKEN_BEDROCK") or self._is_on("CLAUDE_CODE_SKIP_BEDROCK_AUTH")
        if self.env.get("CLAUDE_CODE_CLIENT_CERT"):
            doubt = "Claude Code presents a client certificate, which Fairlead cannot"
        elif "BEDROCK" in outlet.setting and not (doubt or is_unsigned):
            doubt = "a repair would void its AWS signature (`fairlead serve` can sign, with aws_sign)"
        outlet.doubt = doubt
        return [outlet]

    def point(self, launch: Launch, to: Redirect) -> None:
        launch.variables |= to.urls | self._restored(to.upstream)
        if launch.variables.keys() & self.sources:
            # Only the last --settings counts, so the user's own goes into ours.
            file = to.scratch / "settings.json"
            file.write_text(json.dumps(merged(self._flag_settings(), {"env": launch.variables})))
            launch.arguments[last_option(self.arguments, "--settings").span] = ["--settings", str(file)]

    def add_recall(self, launch: Launch, server: RecallServer) -> None:
        if self.has_flag(*_REMOTE_FLAGS) or self.starts_with(*_REMOTE_COMMANDS):
            return
        if self.has_flag("--strict-mcp-config", "--safe-mode", "--restricted"):
            raise NoRecall("the arguments restrict Claude Code's MCP servers")
        if (managed := MANAGED_FOLDER / "managed-mcp.json").exists():
            raise NoRecall(f"{managed} fixes Claude Code's MCP servers")
        file = server.ticket.with_name("mcp.json")
        file.write_text(json.dumps({"mcpServers": {RECALL_SERVER: server.entry()}}))
        # Both options add to the user's own. Without the "=", they would take the prompt for a value.
        launch.arguments[:0] = [f"--mcp-config={file}", f"--allowedTools=mcp__{RECALL_SERVER}__recall"]

    def session_bound_to_its_tools(self) -> str | None:
        if self._defers_tools() or not self.has_flag("-c", "--continue", "-r", "--resume"):
            return None
        given = self.option("-r", "--resume")
        if given and not given.startswith("-"):
            return Path(given).stem
        # The user has yet to pick one, and the newest is the likeliest.
        return self.newest_session()

    def _defers_tools(self) -> bool:
        """With tool search, a new MCP tool is announced in a new message, and nothing before that changes."""
        return (
            self.env.get("ENABLE_TOOL_SEARCH", "true").lower() in ("true", "1")
            and self._outlet.setting == BASE_URL
            and not any(map(self._is_on, ("CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS", "CLAUDE_CODE_SIMPLE")))
            and not self.has_flag("--bare", "--tools")
            and "ToolSearch" not in " ".join(before_separator(self.arguments))
        )

    def lasting(self, origin: str) -> str:
        name = self._outlet.setting
        variables = {name: f"{origin}/v1" if "VERTEX" in name else origin} | self._restored()
        if file := self.sources.get(name):
            where = f"{file} sets {name}, and beats any variable. Change it there:"
        else:
            where = f"Or, for every shell and editor, add to {self.config_folder}/settings.json:"
        return "\n".join([exports(variables), comment(where), comment(json.dumps({"env": variables}))])

    def _restored(self, upstream: str | None = None) -> dict[str, str]:
        """Older releases switch tool search off behind any base URL, in case a gateway drops its blocks."""
        direct = self._outlet.setting == BASE_URL and (upstream or self._outlet.url).rstrip("/") == _ANTHROPIC
        return {"ENABLE_TOOL_SEARCH": "true"} if direct and "ENABLE_TOOL_SEARCH" not in self.env else {}

    def _apply(self, source: Path | str, settings: Object) -> None:
        for name, value in object_at(settings, "env").items():
            self.env[name], self.sources[name] = str(value), str(source)

    def _project_files(self, scopes: list[str]) -> list[Path]:
        files = [self.cwd / ".claude/settings.json"] if "project" in scopes else []
        if "local" in scopes:
            root = next((folder for folder in self.upwards if (folder / ".git").exists()), self.cwd)
            files += [folder / ".claude/settings.local.json" for folder in (self.cwd, root)]
        return files

    def _trusts_folder(self, state: Object) -> bool:
        """A repository must not choose where the user's key goes before Claude Code would let it."""
        return self.has_flag("-p", "--print") or any(
            dig(state, "projects", folder.as_posix(), "hasTrustDialogAccepted") for folder in self.upwards
        )

    def _flag_settings(self) -> Object:
        given = self.option("--settings", default="{}")
        if given.lstrip().startswith("{"):
            return parse_json(given)
        if not (file := self.cwd / given).exists():
            raise UserError(f"--settings: there is no file {given}")
        # A pipe, as in `--settings <(...)`, can be read only once, and that is for Claude Code to do.
        return read_json(file) if file.is_file() else {}

    def _is_on(self, name: str) -> bool:
        return self.env.get(name, "").lower() in ("1", "true", "yes", "on")
