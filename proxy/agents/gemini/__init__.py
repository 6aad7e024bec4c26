"""Gemini CLI. Each way of logging in has a variable of its own, which a `.env` file may set."""

import json
import shutil
import sys
from functools import reduce
from pathlib import Path

from fairlead.proxy.agents.agent import (
    RECALL_SERVER,
    Agent,
    Launch,
    NoRecall,
    Outlet,
    RecallServer,
    Redirect,
    comment,
    exports,
)
from fairlead.proxy.agents.gemini.sessions import GeminiSessions
from fairlead.proxy.config.foreign import dig, merged, read_dotenv, read_json
from fairlead.proxy.records.private import write_private
from fairlead.sanitizers.jsonio import Json

BASE_URL = "GOOGLE_GEMINI_BASE_URL"
_VERTEX_URL = "GOOGLE_VERTEX_BASE_URL"
_LOGIN_URL = "CODE_ASSIST_ENDPOINT"
_SYSTEM_FOLDERS = {"darwin": "/Library/Application Support/GeminiCli", "win32": r"C:\ProgramData\gemini-cli"}

_TICKET = "FAIRLEAD_RECALL_TICKET"
# Of the user's own rules, any that has a priority above 0 comes first.
_ALLOW_RECALL = f"""[[rule]]
mcpName = "{RECALL_SERVER}"
toolName = "recall"
decision = "allow"
priority = 0
"""


class GeminiCli(Agent):
    name = "gemini"
    title = "Gemini CLI"
    tried = ("@google/gemini-cli@0.72.0",)
    config_place = ("GEMINI_CLI_HOME", "")
    store = GeminiSessions
    commands = ("mcp", "extensions", "extension", "skills", "skill", "hooks", "hook", "gemma")
    flags = (*Agent.flags, "--list-sessions", "--delete-session", "--list-extensions")

    def survey(self) -> list[Outlet]:
        self._home = self.config_folder
        self._settings = self._read_settings()
        if trusted := self._trusts_folder():
            self._settings = self._read_settings(self.cwd / ".gemini/settings.json")
        file = self._dotenv_file()
        written = read_dotenv(file) if file else {}
        self.sources = dict.fromkeys(written.keys() - self.env, str(file))
        self._has_key = "GEMINI_API_KEY" in written | self.env
        if trusted:
            self.env = written | self.env
        if self._in_container():
            self.notes.append("its sandbox cannot reach this machine's loopback")
            return []

        outlets = [
            self.variable(BASE_URL, "https://generativelanguage.googleapis.com"),
            self.variable(_LOGIN_URL, "https://cloudcode-pa.googleapis.com"),
        ]
        if self._login() == "vertex-ai":
            outlets = [self.variable(_VERTEX_URL)]
        for outlet in outlets:
            if outlet.setting in self.sources and not trusted:
                outlet.doubt = f"{file} sets it, and Gemini CLI does not trust this folder yet"
        return outlets

    def point(self, launch: Launch, to: Redirect) -> None:
        launch.variables |= to.urls
        headless = self.has_flag("-p", "--prompt") or not (sys.stdin and sys.stdin.isatty())
        if headless and BASE_URL in to.urls and self._has_key and not self._login():
            # Given a base URL, it no longer infers the login from the key: "Invalid auth method selected".
            launch.variables["GEMINI_CLI_AUTH_OVERRIDE"] = "gemini-api-key"

    def add_recall(self, launch: Launch, server: RecallServer) -> None:
        """It takes a server from no flag or variable, so the run lends it an extension."""
        if not (self._trusts_folder() or self.has_flag("--skip-trust")):
            raise NoRecall("Gemini CLI starts no MCP server in a folder that it does not trust yet")
        if self._settings.get("policyPaths") or "," in str(self._home):
            raise NoRecall("allowing it would displace the policies in Gemini CLI's settings")
        lists = dig(self._settings, "mcp", "allowed") or dig(self._settings, "security", "allowedExtensions")
        if lists or self.has_flag("-e", "--extensions", "--allowed-mcp-server-names"):
            raise NoRecall("Gemini CLI is restricted to other extensions or MCP servers")

        # Runs share the extension, and a session that belongs to no run gets no tool from it.
        servers = {RECALL_SERVER: server.entry(f"${{{_TICKET}}}")}
        manifest = {"name": RECALL_SERVER, "version": "1.0.0", "mcpServers": servers}
        folder = self._home / ".gemini/extensions" / RECALL_SERVER
        try:
            write_private(folder / "gemini-extension.json", json.dumps(manifest).encode())
        except OSError as error:
            raise NoRecall(f"cannot write in {folder}: {error.strerror}") from None
        server.cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        launch.variables[_TICKET] = str(server.ticket)

        policy = server.ticket.with_name("recall.toml")
        policy.write_text(_ALLOW_RECALL)
        launch.arguments.insert(0, f"--policy={policy}")
        if not self.has_flag("--policy"):
            # The flag replaces the user's folder of policies, unless that is named too.
            launch.arguments.insert(0, f"--policy={self._home / '.gemini/policies'}")

    def lasting(self, origin: str) -> str:
        others = {"vertex-ai": _VERTEX_URL, "oauth-personal": _LOGIN_URL}
        text = exports({others.get(str(self._login()), BASE_URL): origin})
        if not self._login():
            login = '{"security": {"auth": {"selectedType": "gemini-api-key"}}}'
            need = f"With a base URL, {self._home / '.gemini/settings.json'} must name the login:"
            text += f"\n{comment(need)}\n{comment(login)}"
        return text

    def setting(self, *keys: str) -> Json:
        return dig(self.surveyed()._settings, *keys)

    def _login(self) -> Json:
        switches = {"GOOGLE_GENAI_USE_GCA": "oauth-personal", "GOOGLE_GENAI_USE_VERTEXAI": "vertex-ai"}
        return (
            self.env.get("GEMINI_CLI_AUTH_OVERRIDE")
            or dig(self._settings, "security", "auth", "selectedType")
            or next((login for name, login in switches.items() if self.env.get(name) == "true"), None)
        )

    def _read_settings(self, *project_files: Path) -> Json:
        folder = Path(_SYSTEM_FOLDERS.get(sys.platform, "/etc/gemini-cli"))
        system = Path(self.env.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or folder / "settings.json")
        defaults = self.env.get("GEMINI_CLI_SYSTEM_DEFAULTS_PATH") or system.with_name("system-defaults.json")
        files = (Path(defaults), self._home / ".gemini/settings.json", *project_files, system)
        return reduce(merged, map(read_json, files))

    def _trusts_folder(self) -> bool:
        stated = self.env.get("GEMINI_CLI_TRUST_WORKSPACE")
        if stated == "false" or self.env.get("GEMINI_RESTRICTED_MODE") == "true":
            return False
        unchecked = dig(self._settings, "security", "folderTrust", "enabled") is False
        if stated == "true" or unchecked:
            return True
        file = self.env.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH") or self._home / ".gemini/trustedFolders.json"
        rules = sorted(read_json(Path(file)).items(), key=lambda rule: -len(rule[0]))
        for path, level in rules:
            if (Path(path).parent if level == "TRUST_PARENT" else Path(path)).resolve() in self.upwards:
                return level in ("TRUST_FOLDER", "TRUST_PARENT")
        return False

    def _dotenv_file(self) -> Path | None:
        """It loads the first that it finds, and no other."""
        plain = not (self.has_flag("--ignore-env") or dig(self._settings, "advanced", "ignoreLocalEnv"))
        for folder in (*self.upwards, self._home):
            for name in (".gemini/.env", ".env") if plain or folder == self._home else (".gemini/.env",):
                if (folder / name).is_file():
                    return folder / name
        return None

    def _in_container(self) -> bool:
        asked = self.has_flag("-s", "--sandbox") or dig(self._settings, "tools", "sandbox")
        sandbox = str(self.env.get("GEMINI_SANDBOX") or asked or "false").lower()
        if sys.platform == "darwin":  # Its default sandbox there shares the network.
            return sandbox in ("docker", "podman")
        return sandbox not in ("0", "false")
