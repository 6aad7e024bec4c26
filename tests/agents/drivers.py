"""Each real agent, headless, set up as by a user whose base URL is the stand-in's. Telemetry is off."""

import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

from tests.agents.home import Home
from tests.standin import Call, media

PROGRAMS = Path(__file__).parents[2] / "build/agents/node_modules/.bin"
KEY = "made-up-key"
PICTURE = media.png(seed=7)
OPENCODE_PART = {"type": "file", "mime": "image/png", "url": media.data_url(PICTURE), "id": "prt_01"}


class Driver(Home):
    programs = PROGRAMS

    def __init__(self, provider, root, dead_end):
        super().__init__(root, [self.programs, os.environ["PATH"]])
        self.provider = provider
        self.env |= {"HTTPS_PROXY": dead_end, "NO_PROXY": "127.0.0.1"}
        self.configure()

    def direct(self, prompt, *extra, resume=False):
        return self.execute(self.name, *self.arguments(prompt, resume), *extra)

    def through(self, prompt, *extra, resume=False, options=()):
        return self.fairlead("run", *options, self.name, *self.arguments(prompt, resume), *extra)

    def file(self, name, content):
        (self.project / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(self.project / name)

    def compact_at(self, tokens):
        """Have the agent summarise its conversation once it is this long."""
        self.configure(tokens)


def rewrite(transcript, edit):
    rows = [json.loads(line) for line in transcript.read_text().splitlines()]
    edit(rows)
    transcript.write_text("".join(json.dumps(row) + "\n" for row in rows))


class Claude(Driver):
    name = "claude"

    def configure(self, compact_at=None):
        self.env |= {
            "ANTHROPIC_BASE_URL": self.provider.url,
            "ANTHROPIC_API_KEY": KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
        }
        if compact_at:
            self.env["CLAUDE_AUTOCOMPACT_PCT_OVERRIDE"] = str(100 * compact_at // 1_000_000)
        self.provider.set(bound_thinking=True, prefill=False)

    def arguments(self, prompt, resume):
        return ["-p", prompt, "--allowedTools=Read", *["--continue"] * resume]

    def read(self, path):
        return Call("Read", {"file_path": path})

    look = read

    def recall(self, arguments):
        """The calls that reach the recall tool of `fairlead run`."""
        tool = "mcp__fairlead-run__recall"
        return [Call("ToolSearch", {"query": f"select:{tool}"}), Call(tool, arguments)]

    def add_server(self, name, server):
        self.write(".claude.json", {"mcpServers": {name: server}})

    def wants_summary(self, attempt):
        return "create a detailed summary of" in attempt.seen.said("user")

    @property
    def transcript(self):
        (file,) = self.home.glob(".claude/projects/*/*.jsonl")
        return file

    def poison(self):
        """An image as OpenCode stores it, which an import has left in the first prompt."""

        def edit(rows):
            message = next(row["message"] for row in rows if row["type"] == "user")
            message["content"] = [{"type": "text", "text": message["content"]}, OPENCODE_PART]

        rewrite(self.transcript, edit)


class Codex(Driver):
    name = "codex"

    def configure(self, compact_at=None, provider=None):
        self.env["CODEX_API_KEY"] = KEY
        lines = [
            "check_for_update_on_startup = false",
            "analytics.enabled = false",
            "features.plugins = false",
            'sandbox_mode = "danger-full-access"',  # Its sandbox does not start inside most containers.
            f'openai_base_url = "{self.provider.url}/v1"' if provider is None else provider,
            f"model_auto_compact_token_limit = {compact_at}" if compact_at else "",
        ]
        self.write(".codex/config.toml", "\n".join(lines))

    def arguments(self, prompt, resume):
        return ["exec", "--skip-git-repo-check", *["resume", "--last"] * resume, prompt]

    def read(self, path):
        return Call("exec", f"text((await tools.exec_command({{cmd: 'cat {path}', login: false}})).output)")

    def look(self, path):
        return Call("exec", f"image(await tools.view_image({{path: '{path}'}}))")

    def recall(self, arguments):
        names = "text(ALL_TOOLS.map(tool => tool.name).join())"
        return [
            Call("exec", f"{names}; text(await tools.mcp__fairlead_run__recall({json.dumps(arguments)}))")
        ]

    def add_server(self, name, server):
        lines = [f"mcp_servers.{name}.{key} = {json.dumps(value)}" for key, value in server.items()]
        self.write(".codex/config.toml", "\n".join([(self.home / ".codex/config.toml").read_text(), *lines]))

    def wants_summary(self, attempt):
        return json.loads(attempt.headers["x-codex-turn-metadata"])["request_kind"] == "compaction"

    def poison(self):
        """A call id as long as Gemini's gateways make them."""

        def edit(rows):
            for row in rows:
                if row["type"] == "response_item" and "call_id" in row["payload"]:
                    row["payload"]["call_id"] += "_thought_" + "x" * 380

        (rollout,) = self.home.glob(".codex/sessions/**/*.jsonl")
        rewrite(rollout, edit)


class OpenCode(Driver):
    name = "opencode"
    model = "anthropic/claude-opus-5-5"

    def configure(self, compact_at=None):
        switches = ("DISABLE_AUTOUPDATE", "DISABLE_MODELS_FETCH", "DISABLE_DEFAULT_PLUGINS", "PURE")
        self.env |= {f"OPENCODE_{switch}": "1" for switch in switches} | {"npm_config_offline": "true"}
        options = {"options": {"baseURL": f"{self.provider.url}/v1", "apiKey": KEY}}
        limit = {"limit": {"context": compact_at + 1000, "output": 1000}} if compact_at else {}
        providers = {
            "anthropic": options | {"models": {"claude-opus-5-5": limit}},
            "openai": options,
            "local": options
            | {
                "npm": "@ai-sdk/openai-compatible",
                "models": {
                    "small": {
                        "attachment": True,
                        "modalities": {"input": ["text", "image"], "output": ["text"]},
                    }
                },
            },
        }
        config = {"$schema": "https://opencode.ai/config.json", "provider": providers}
        self.write(".config/opencode/opencode.json", config | {"enabled_providers": list(providers)})

    def arguments(self, prompt, resume):
        return ["run", "--title", "test", "-m", self.model, *["-c"] * resume, prompt]

    def read(self, path):
        return Call("read", {"filePath": path})

    look = read

    def recall(self, arguments):
        return [Call("fairlead-run_recall", arguments)]

    def add_server(self, name, server):
        entry = {"type": "local", "command": [server["command"], *server["args"]]}
        self.write(self.project / "opencode.json", {"mcp": {name: entry}})

    def wants_summary(self, attempt):
        return not attempt.body.get("tools")

    def poison(self):
        """A JPEG that is labelled as a PNG, as MCP servers return them."""
        attachment = {**OPENCODE_PART, "url": media.data_url(media.jpeg())}
        with closing(sqlite3.connect(self.home / "data/opencode/opencode.db")) as database, database:
            for key, session, message, data in database.execute(
                "select id, session_id, message_id, data from part"
            ).fetchall():
                if (part := json.loads(data))["type"] == "tool":
                    part["state"]["attachments"] = [attachment | {"sessionID": session, "messageID": message}]
                    database.execute("update part set data = ? where id = ?", (json.dumps(part), key))


class OpenCode2(OpenCode):
    programs = PROGRAMS.parents[2] / "opencode2/node_modules/.bin"

    def configure(self, compact_at=None):
        super().configure(compact_at)
        # Both versions would use one database, and only one can be installed.
        self.env["OPENCODE_DB"] = "second.db"

    def direct(self, prompt, *extra, resume=False):
        return super().direct(prompt, *extra, "--standalone", resume=resume)

    def read(self, path):
        return Call("read", {"path": path})

    look = read

    def recall(self, arguments):
        return [
            Call("execute", {"code": f'return await tools["fairlead-run"].recall({json.dumps(arguments)})'})
        ]

    def wants_summary(self, attempt):
        return "<template>" in attempt.seen.said("user")

    def poison(self):
        file = {"type": "file", "mime": "image/png", "uri": media.data_url(media.jpeg())}
        with closing(sqlite3.connect(self.home / "data/opencode/second.db")) as database, database:
            place = "$.content[#-1].state.content"
            database.execute(
                f"update session_message set data = json_insert(data, '{place}[#]', json(?)) "
                f"where json_extract(data, '{place}') is not null",
                [json.dumps(file)],
            )


class Gemini(Driver):
    name = "gemini"

    def configure(self, compact_at=None, login="gemini-api-key"):
        self.env |= {
            "GOOGLE_GEMINI_BASE_URL": self.provider.url,
            "GEMINI_API_KEY": KEY,
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
        }
        settings = {
            "security": {"auth": {"selectedType": login} if login else {}},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "model": {"compressionThreshold": compact_at / 2**20} if compact_at else {},
        }
        self.write(".gemini/settings.json", settings)

    def arguments(self, prompt, resume):
        return ["-m", "gemini-3.8-flash", *["-r", "latest"] * resume, "-p", prompt]

    def read(self, path):
        return Call("read_file", {"file_path": path})

    look = read

    def recall(self, arguments):
        return [Call("mcp_fairlead-run_recall", arguments)]

    def add_server(self, name, server):
        self.write(self.project / ".gemini/settings.json", {"mcpServers": {name: server | {"trust": True}}})

    def wants_summary(self, attempt):
        return "<state_snapshot>" in attempt.seen.said("system")

    def poison(self):
        """A foreign part, which it sends as an empty one."""

        def edit(rows):
            _context, prompt, *_ = (row for row in rows if row.get("type") == "user")
            prompt["content"].append(OPENCODE_PART)

        (session,) = self.home.glob(".gemini/tmp/*/chats/*.jsonl")
        rewrite(session, edit)


DRIVERS = {driver.name: driver for driver in (Claude, Codex, OpenCode, Gemini)} | {"opencode2": OpenCode2}
