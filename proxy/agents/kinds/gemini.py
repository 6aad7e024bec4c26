"""Gemini CLI. Each way of logging in has a variable of its own, which a `.env` file may set."""

import sys
from dataclasses import replace
from pathlib import Path

from fairlead.proxy.agents.kinds.agent import Agent, Launch, Outlet, Redirect
from fairlead.proxy.agents.kinds.reading import (
    comment,
    dig,
    exports,
    has_flag,
    merged,
    read_dotenv,
    read_json,
)
from fairlead.sanitizers.jsonio import Json, Object

BASE_URL = "GOOGLE_GEMINI_BASE_URL"
_VERTEX_URL = "GOOGLE_VERTEX_BASE_URL"
_LOGIN_URL = "CODE_ASSIST_ENDPOINT"
_SYSTEM_FOLDERS = {"darwin": "/Library/Application Support/GeminiCli", "win32": r"C:\ProgramData\gemini-cli"}


class GeminiCli(Agent):
    title = "Gemini CLI"

    def survey(self) -> list[Outlet]:
        self._home = self.folder("GEMINI_CLI_HOME", "")
        self._settings = self._read_settings(with_project=False)
        if trusted := self._trusts_folder():
            self._settings = self._read_settings(with_project=True)
        file = self._dotenv_file()
        written = read_dotenv(file) if file else {}
        added = {name: value for name, value in written.items() if name not in self.env}
        self._has_key = "GEMINI_API_KEY" in self.env | added
        if trusted:
            self.env |= added
        if self._in_container():
            self.notes.append("its sandbox cannot reach this machine's loopback")
            return []

        sources = dict.fromkeys(added, str(file))
        outlets = [
            self.variable(BASE_URL, "https://generativelanguage.googleapis.com", sources),
            self.variable(_LOGIN_URL, "https://cloudcode-pa.googleapis.com", sources),
        ]
        if self._login() == "vertex-ai":
            vertex = self.variable(_VERTEX_URL, "", sources)
            outlets = [vertex if vertex.url else replace(vertex, doubt="Vertex's host is not known")]
        doubt = f"{file} sets it, and Gemini CLI does not trust this folder yet"
        return [
            replace(each, doubt=doubt) if each.setting in added and not trusted else each for each in outlets
        ]

    def launch(self, to: Redirect) -> Launch:
        variables = {**to.urls, **self.no_proxy()}
        headless = has_flag(self.arguments, "-p", "--prompt") or not (sys.stdin and sys.stdin.isatty())
        if headless and BASE_URL in to.urls and self._has_key and not self._login():
            # Given a base URL, it no longer infers the login from the key: "Invalid auth method selected".
            variables["GEMINI_CLI_AUTH_OVERRIDE"] = "gemini-api-key"
        return Launch(self.arguments, variables)

    def lasting(self, origin: str) -> str:
        others = {"vertex-ai": _VERTEX_URL, "oauth-personal": _LOGIN_URL}
        text = exports({others.get(str(self._login()), BASE_URL): origin})
        if not self._login():
            login = '{"security": {"auth": {"selectedType": "gemini-api-key"}}}'
            need = f"With a base URL, {self._home / '.gemini/settings.json'} must name the login:"
            text += f"\n{comment(need)}\n{comment(login)}"
        return text

    def _login(self) -> Json:
        switches = {"GOOGLE_GENAI_USE_GCA": "oauth-personal", "GOOGLE_GENAI_USE_VERTEXAI": "vertex-ai"}
        return (
            self.env.get("GEMINI_CLI_AUTH_OVERRIDE")
            or dig(self._settings, "security", "auth", "selectedType")
            or next((login for name, login in switches.items() if self.env.get(name) == "true"), None)
        )

    def _read_settings(self, with_project: bool) -> Object:
        folder = Path(_SYSTEM_FOLDERS.get(sys.platform, "/etc/gemini-cli"))
        system = Path(self.env.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or folder / "settings.json")
        defaults = self.env.get("GEMINI_CLI_SYSTEM_DEFAULTS_PATH") or system.with_name("system-defaults.json")
        project = [self.cwd / ".gemini/settings.json"] if with_project else []
        settings: Object = {}
        for file in (Path(defaults), self._home / ".gemini/settings.json", *project, system):
            settings = merged(settings, read_json(file))
        return settings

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
        plain = not (
            has_flag(self.arguments, "--ignore-env") or dig(self._settings, "advanced", "ignoreLocalEnv")
        )
        for folder in (*self.upwards, self._home):
            for name in (".gemini/.env", ".env") if plain or folder == self._home else (".gemini/.env",):
                if (folder / name).is_file():
                    return folder / name
        return None

    def _in_container(self) -> bool:
        asked = has_flag(self.arguments, "-s", "--sandbox") or dig(self._settings, "tools", "sandbox")
        sandbox = str(self.env.get("GEMINI_SANDBOX") or asked or "false").lower()
        if sys.platform == "darwin":  # Its default sandbox there shares the network.
            return sandbox in ("docker", "podman")
        return sandbox not in ("0", "false")
