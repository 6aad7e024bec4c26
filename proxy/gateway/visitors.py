"""Tells the audit pages who a key, a token or a proxy's headers stand for."""

import time
from typing import Any

import msgspec
from aiohttp import web

from fairlead.proxy.audit.web.access import Login, Viewer, Visitors
from fairlead.proxy.gateway.callers import Person, caller_of
from fairlead.proxy.gateway.gate import Gate
from fairlead.proxy.gateway.keyring import KeysUnavailable
from fairlead.proxy.gateway.keys import SHAPE, digest_of
from fairlead.proxy.wire.errors import Rejection


class GatewayVisitors(Visitors):
    """A session's proof is a key's digest or what a token said. It is judged anew at each visit."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate

    async def log_in(self, secret: str) -> Login | None:
        proof: dict[str, Any] = {"key": digest_of(secret)}
        if not SHAPE.fullmatch(secret):
            try:
                person = await self._gate.sign_on.holder_of(secret)
            except Rejection:
                return None
            proof = {"person": msgspec.to_builtins(person)} if person else {}
        viewer = await self.resume(proof)
        return Login(viewer, proof) if viewer else None

    async def resume(self, proof: dict[str, Any]) -> Viewer | None:
        try:
            if "person" in proof:
                return await self._viewer(msgspec.convert(proof["person"], Person))
            key = await self._gate.keyring.find_digest(proof["key"]) if "key" in proof else None
        except (Rejection, KeysUnavailable):
            return None
        return Viewer(key.name) if key and key.state(time.time()) == "active" else None

    async def vouched_for(self, request: web.Request) -> Viewer | None:
        try:
            person = await self._gate.sign_on.person_behind(request)
            return await self._viewer(person) if person else None
        except Rejection:
            return None

    def address_of(self, request: web.Request) -> str | None:
        return self._gate.sign_on.client_address(request)

    async def _viewer(self, person: Person) -> Viewer:
        caller = caller_of(person, self._gate.settings)
        await self._gate.check_person(person, caller)
        return Viewer(caller.name, caller.reads_teams, caller.reads_all)
