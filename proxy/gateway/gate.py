"""Decides who a request or a visitor of the pages is, and whether they may go on."""

import time
from typing import Any
from urllib.parse import unquote

import msgspec
from aiohttp import web
from multidict import CIMultiDict

from fairlead.proxy.audit.access import Login, Viewer, Visitors
from fairlead.proxy.audit.db.database import StoreError
from fairlead.proxy.audit.service import database_of
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.routes import Route, Routes, provider_at
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.config.values import is_loopback
from fairlead.proxy.gateway.callers import Caller, IncomingRequest, Person, caller_of, unauthenticated
from fairlead.proxy.gateway.keyring import SNAPSHOT, Keyring, KeysUnavailable, read_snapshot
from fairlead.proxy.gateway.keys import HEADER, SHAPE, digest_of, take_key
from fairlead.proxy.gateway.limits import Limiter, OverLimit, RateLimit
from fairlead.proxy.gateway.permissions import is_open
from fairlead.proxy.gateway.sign_on import SignOn
from fairlead.proxy.records.caller import Fingerprints
from fairlead.proxy.wire.credentials import caller_credential
from fairlead.proxy.wire.errors import Rejection


class Gate:
    def __init__(
        self,
        settings: Settings,
        routes: Routes,
        keyring: Keyring,
        sign_on: SignOn,
        fingerprints: Fingerprints,
    ) -> None:
        self.keyring, self.sign_on = keyring, sign_on
        self.limiter = Limiter(settings.valkey_url.get_secret_value() if settings.valkey_url else None)
        self._fingerprints = fingerprints
        self.configure(settings, routes)

    def configure(self, settings: Settings, routes: Routes) -> None:
        self.settings = settings
        self.sign_on.configure(settings, routes.proxy_secrets)
        self._closed_to_strangers = everyone_needs_a_key(settings)
        self._needs_keys_table = self._closed_to_strangers or settings.has_single_sign_on
        if self._needs_keys_table:
            self.keyring.start()

    def is_ready(self) -> bool:
        """A new replica that can't read the keys must not take the place of one that knows them."""
        return not self._needs_keys_table or self.keyring.is_loaded()

    async def authenticate(self, call: IncomingRequest) -> Caller | None:
        """Names the caller in the record, and takes its key or token out of what goes upstream."""
        record, request = call.record, call.request
        record.caller = self._fingerprints.of(caller_credential(request.headers, call.query))
        path = unquote(call.path)
        if SHAPE.search(path):
            record.path = ascii(SHAPE.sub("KEY", path))[1:-1][:512]
            raise Rejection(400, "key_in_path", f"Send the Fairlead key as the API key or in {HEADER}.")
        if self.settings.has_single_sign_on:
            self.sign_on.remove_credentials(call)
        headers = call.headers.copy()
        secret, query = take_key(headers, call.query)
        if secret is not None:
            return await self._by_key(call, secret, query, headers)
        if self.settings.has_single_sign_on and (person := await self.sign_on.person_behind(request)):
            if request.headers.get("sec-fetch-site") == "cross-site":
                # A browser adds the proxy's cookie to a request that any other site has it make.
                raise Rejection(403, "cross_site", "Another site's page may not use single sign-on here.")
            caller = caller_of(person, self.settings)
            record.caller, record.team, record.teams = caller.name, caller.team, caller.teams
            await self.check_person(person, caller)
            return caller
        if self._closed_to_strangers:
            raise self._key_required("This gateway")
        return None

    async def check_person(self, person: Person, caller: Caller) -> None:
        """Raises Rejection unless this person, whose name is proven, may come in now."""
        if person.expires_at is not None and person.expires_at <= time.time():
            raise unauthenticated("token_expired", "The token has expired.")
        allowed = self.settings.sources[person.source].allowed_groups
        if allowed is not None and set(person.groups).isdisjoint(allowed):
            raise Rejection(403, "group_forbidden", f"{caller} is in no group that may use this gateway.")
        try:
            if await self.keyring.is_blocked(caller.name):
                raise Rejection(403, "caller_blocked", f"{caller} is blocked.")
        except KeysUnavailable:
            raise _table_unavailable("who is blocked") from None

    def authorize(
        self, call: IncomingRequest, caller: Caller | None, route: Route, method: str, path: str
    ) -> None:
        """Raises Rejection unless the caller may use this path of this route."""
        if caller is None:
            if call.has_foreign_key and not _may_be_a_gateway(route):
                raise _unknown_key()
            if route.lends_secret:
                raise self._key_required(f"The route {route.name!r} holds the provider's credential, so it")
            return
        if caller.routes is not None and route.name not in caller.routes:
            message = f"{caller} may not use the route {route.name!r}."
            raise Rejection(403, "route_forbidden", f"{message} It may use: {', '.join(caller.routes)}.")
        if route.lends_secret and not is_open(method, path, route.open_paths):
            message = f"The route {route.name!r} is open for inference only, not for {method} {path[:200]}."
            raise Rejection(403, "path_forbidden", f"{message} Its operator can list more in open_paths.")

    async def limit(self, call: IncomingRequest, caller: Caller) -> None:
        """Raises Rejection. An admitted request holds a stream of its caller and team until `release`."""
        settings, per_minute, streams = self.settings, caller.requests_per_minute, caller.concurrent_streams
        limits = [
            RateLimit(caller.name, "streams", settings.concurrent_streams if streams is None else streams),
            RateLimit(
                caller.name, "requests", settings.requests_per_minute if per_minute is None else per_minute
            ),
        ]
        if team := settings.teams.get(caller.team or ""):
            limits.append(RateLimit(f"*{caller.team}", "streams", team.concurrent_streams))
            limits.append(RateLimit(f"*{caller.team}", "requests", team.requests_per_minute))
        limits = [limit for limit in limits if limit.most]
        try:
            if limits:
                await self.limiter.acquire(call.record.request_id, limits)
        except OverLimit as over:
            who = caller if over.limit.owner == caller.name else f"The team {caller.team!r}"
            message, wait = f"{who} is at {over}. Try again in {over.retry_after} s.", str(over.retry_after)
            raise Rejection(429, "rate_limit_exceeded", message, {"retry-after": wait}) from None

    def release(self, call: IncomingRequest) -> None:
        self.limiter.release(call.record.request_id)

    async def close(self) -> None:
        self.sign_on.close()
        await self.keyring.close()
        await self.limiter.close()

    async def _by_key(
        self, call: IncomingRequest, secret: str, query: str, headers: CIMultiDict[str]
    ) -> Caller | None:
        try:
            key = await self.keyring.find(secret)
        except KeysUnavailable:
            raise _table_unavailable("this key") from None
        if key is None:
            if self.keyring.is_empty() and not self._needs_keys_table:
                # Someone's own Fairlead, in front of their company's. `authorize` checks where the key goes.
                call.has_foreign_key = True
                return None
            raise _unknown_key()
        call.headers, call.query = headers, query
        teams = (key.team,) if key.team else ()
        call.record.caller, call.record.team, call.record.teams = key.name, key.team, teams
        if (state := key.state(time.time())) != "active":
            raise unauthenticated(f"key_{state}", f"The Fairlead key {key.name!r} is {state}.")
        self.keyring.note_use(key)
        return Caller(
            key.name, teams, key.routes, key.models, key.requests_per_minute, key.concurrent_streams
        )

    def _key_required(self, who: str) -> Rejection:
        what = "a Fairlead key, or a token from its issuer" if self.settings.issuers else "a Fairlead key"
        message = f"{who} needs {what}. Send it as the API key, or in the header {HEADER}."
        if self.settings.auth_proxies:
            message += " A proxy's headers count only from its address, and with its secret."
        return unauthenticated("key_required", message)


def _may_be_a_gateway(route: Route) -> bool:
    return bool(route.upstream and not route.lends_secret and not provider_at(route.upstream.host or ""))


def _table_unavailable(what: str) -> Rejection:
    message = f"Fairlead does not know {what} yet, and cannot reach its database. Try again."
    return Rejection(503, "keys_unavailable", message, {"retry-after": "5"})


def _unknown_key() -> Rejection:
    return unauthenticated("key_unknown", "This is not a key of this Fairlead gateway.")


def everyone_needs_a_key(settings: Settings) -> bool:
    if settings.access == "auto":
        return settings.has_single_sign_on or not is_loopback(settings.host.strip("[]"))
    return settings.access == "keys"


def refuse_unguarded(settings: Settings) -> None:
    """Raises UserError for an address beyond loopback, unless there is a key or the operator has chosen."""
    if settings.access != "auto" or settings.has_single_sign_on or not everyone_needs_a_key(settings):
        return
    from fairlead.proxy.gateway.key_store import KeyStore

    why = "there is no active key"
    database = database_of(settings)
    try:
        keys = KeyStore(database).all()
    except StoreError as error:
        keys = list((read_snapshot(settings.data_dir / SNAPSHOT) or {}).values())
        why = f"no key can be read ({error})"
    finally:
        database.close()
    if not any(key.state(time.time()) == "active" for key in keys):
        raise UserError(
            f"refusing to listen on {settings.host}: other machines can reach it, and {why}.\n"
            "  Make one with `fairlead keys create NAME`, or choose:\n"
            "  --access keys   start now, and serve nobody until there is a key\n"
            "  --access open   serve anyone who can connect, on the routes that hold no credential"
        )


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
