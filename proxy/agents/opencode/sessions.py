"""OpenCode's sessions. They are in a database, and go in and out as exports."""

import re
import tempfile
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from fairlead.proxy.agents.files import Row, dig_number
from fairlead.proxy.agents.opencode import catalog
from fairlead.proxy.agents.opencode.export import Export, dialect_for, id_of, model_of, serial_now, turns_of
from fairlead.proxy.agents.opencode.version1 import Export1
from fairlead.proxy.agents.opencode.version2 import Export2
from fairlead.proxy.agents.saved import Listed, SavedSessions, Session, command
from fairlead.proxy.agents.turns import abridged, first_prompt
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.foreign import dig, parse_json
from fairlead.sanitizers.apis.dialect import Dialect
from fairlead.sanitizers.jsonio import Object, object_at, text_at

_FOR_CODE = re.compile(r"/(claude-(opus|sonnet)-[\d.-]+|gpt-[5-9][\d.]*|gemini-[\d.]+-pro)$")


class OpenCodeSessions(SavedSessions):
    def open(self, rows: list[Row]) -> Session | None:
        match rows:
            case [Row(fields={"info": dict(info), "messages": list(messages)} as document)] if info:
                # A repaired copy stays in the format of its original.
                if all(object_at(message, "info") for message in messages):
                    self._format = Export1
                    return Export1(document)
                if all(text_at(message, "type") for message in messages):
                    self._format = Export2
                    return Export2(document)
        return None

    def sessions(self) -> Iterator[Listed]:
        if not self._has_sessions:
            return
        for id, updated, size, text in catalog.query(self.agent, self._format.listing, self.folder):
            if size:
                yield Listed(id, updated, size, prompt=abridged(text or ""))

    def find(self, id: str) -> str | None:
        return self.agent.ask(self._format.exporting, id) if id.startswith("ses_") else None

    def usual_model(self, earlier: str) -> str:
        """A session names its model, and OpenCode fails on one that it does not have."""
        if model := text_at(self._config, "model") or model_of(self._config):
            return model.partition("#")[0]
        used = catalog.query(self.agent, self._format.last_model) if self._has_sessions else []
        if used and (model := model_of(parse_json(used[0][0]))):
            return model
        offered = sorted(self._models, reverse=True)
        same = [model for model in offered if model.endswith(f"/{earlier}") or model == earlier]
        return [*same, *filter(_FOR_CODE.search, offered), *offered, earlier][0]

    def window(self, model: str) -> int:
        provider, _, name = model.partition("/")
        limits = dig(catalog.provider_in(self._config, provider), "models", name, "limit")
        if not limits and model in self._models:
            limits = self._models[model].limits
        stated = dig_number(limits, "input") or dig_number(limits, "context")
        return stated if stated > 0 else super().window(model)

    def dialect(self, model: str) -> Dialect:
        return dialect_for(model)

    def new_id(self, output: str = "") -> str:
        # Newer sessions have lower ids.
        return id_of("ses", ~serial_now())

    def write(self, messages: list[Object], id: str, model: str) -> bytes:
        turns, now = turns_of(messages, model), int(self.now.timestamp() * 1000)
        document = self._format.new_document(turns, model, self.folder, now)
        title = first_prompt(turns)[:80] or "Converted session"
        document["info"] |= {"title": title, "time": {"created": now, "updated": now}}
        return self._format.with_new_ids(document, id)

    def file(self, id: str) -> Path:
        return Path(f"{id}.json")

    def install(self, body: bytes, id: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            file = folder / self.file(id)
            file.write_bytes(body)
            answer = self.agent.ask(self._format.importing, str(file))
        if id not in answer:
            raise self.agent.error(f"OpenCode did not import the session: {answer.strip()[-500:]}")

    def resume(self, id: str, file: str | None) -> str:
        resume = command("opencode", "--session", id)
        return f"opencode {self._format.importing} {command(file)} && {resume}" if file else resume

    @cached_property
    def _format(self) -> type[Export]:
        """The installed version decides, since a database may hold the tables of both."""
        is_new = catalog.is_version_2(self.agent) if self.agent.program else Export2.table in self._tables
        return Export2 if is_new else Export1

    @cached_property
    def _tables(self) -> list[str]:
        return [name for (name,) in catalog.query(self.agent, "select name from sqlite_master")]

    @property
    def _has_sessions(self) -> bool:
        """Version 2 makes its tables when it first starts. A newer version's may have other names."""
        return bool(self._tables and (self._format.table in self._tables or self.agent.upgrade_advice()))

    @cached_property
    def _config(self) -> Object:
        return catalog.read_config(self.agent, self.agent.cwd)

    @cached_property
    def _models(self) -> dict[str, catalog.Model]:
        try:
            return {f"{model.provider}/{model.id}": model for model in catalog.models(self.agent)}
        except UserError:
            return {}
