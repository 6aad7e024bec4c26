"""Decides who a request is from, and whether it may go on."""

import time
from urllib.parse import unquote

from multidict import CIMultiDict

from fairlead.proxy.config.routes import Route, provider_at
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.gateway.access import everyone_needs_a_key
from fairlead.proxy.gateway.call import Call
from fairlead.proxy.gateway.caller import Caller, unauthenticated
from fairlead.proxy.gateway.keys.key import SHAPE
from fairlead.proxy.gateway.keys.keyring import Keyring, KeysUnavailable
from fairlead.proxy.gateway.keys.presented import HEADER, take_key
from fairlead.proxy.gateway.limits.limiter import Claim, Limiter, OverLimit, Slot
from fairlead.proxy.gateway.paths import is_open
from fairlead.proxy.gateway.sso.person import caller_of
from fairlead.proxy.gateway.sso.sign_on import SignOn
from fairlead.proxy.records.caller import Fingerprints
from fairlead.proxy.wire.credentials import caller_credential
from fairlead.proxy.wire.errors import Rejection


class Gate:
    def __init__(
        self, settings: Settings, keyring: Keyring, sign_on: SignOn, fingerprints: Fingerprints
    ) -> None:
        self.keyring, self.sign_on = keyring, sign_on
        self.limiter = Limiter(settings.valkey_url.get_secret_value() if settings.valkey_url else None)
        self._fingerprints = fingerprints
        self._claims: dict[Call, list[Claim]] = {}
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        self.settings = settings
        self.sign_on.configure(settings)
        self._closed_to_strangers = everyone_needs_a_key(settings)
        if self._closed_to_strangers:
            self.keyring.start()

    def is_ready(self) -> bool:
        """A new replica that can't read the keys must not take the place of one that knows them."""
        return not self._closed_to_strangers or self.keyring.is_loaded()

    async def authenticate(self, call: Call) -> Caller | None:
        """Names the caller in the record, and takes its key or token out of what goes upstream."""
        record, request = call.record, call.request
        record.caller = self._fingerprints.of(caller_credential(request.headers, call.query))
        if SHAPE.search(path := unquote(call.path)):
            record.path = ascii(SHAPE.sub("KEY", path))[1:-1][:512]
            raise Rejection(400, "key_in_path", f"Send the Fairlead key as the API key or in {HEADER}.")
        if self.settings.has_single_sign_on:
            self.sign_on.remove_tokens(call)
        secret, query = take_key(headers := call.headers.copy(), call.query)
        if secret is not None:
            return await self._by_key(call, secret, query, headers)
        if self.settings.has_single_sign_on and (person := await self.sign_on.person_behind(request)):
            if request.headers.get("sec-fetch-site") == "cross-site":
                # A browser adds the proxy's cookie to a request that any other site has it make.
                raise Rejection(403, "cross_site", "Another site's page may not use single sign-on here.")
            caller = caller_of(person, self.settings)
            record.caller, record.team = caller.name, caller.team
            return caller
        if self._closed_to_strangers:
            raise self._key_required("This gateway")
        return None

    def authorize(self, call: Call, caller: Caller | None, route: Route, method: str, path: str) -> None:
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

    async def limit(self, call: Call, caller: Caller) -> None:
        """Raises Rejection. An admitted request holds a stream of its caller and team until `release`."""
        settings, request_id = self.settings, call.record.request_id
        per_minute, streams = caller.requests_per_minute, caller.concurrent_streams
        per_minute = settings.requests_per_minute if per_minute is None else per_minute
        streams = settings.concurrent_streams if streams is None else streams
        claims = [Claim(Slot(caller.name, request_id), per_minute, streams)]
        if team := settings.teams.get(caller.team or ""):
            # No caller's name starts with an asterisk.
            slot = Slot(f"*{caller.team}", request_id)
            claims.append(Claim(slot, team.requests_per_minute, team.concurrent_streams))
        if not (claims := [claim for claim in claims if claim.per_minute or claim.streams]):
            return
        try:
            await self.limiter.acquire(*claims)
        except OverLimit as over:
            who = caller if over.key == caller.name else f"The team {caller.team!r}"
            message, wait = f"{who} is at {over}. Try again in {over.retry_after} s.", str(over.retry_after)
            raise Rejection(429, "rate_limit_exceeded", message, {"retry-after": wait}) from None
        self._claims[call] = claims

    def release(self, call: Call) -> None:
        for claim in self._claims.pop(call, ()):
            self.limiter.release(claim.slot)

    async def close(self) -> None:
        self.sign_on.close()
        await self.keyring.close()
        await self.limiter.close()

    async def _by_key(self, call: Call, secret: str, query: str, headers: CIMultiDict[str]) -> Caller | None:
        try:
            key = await self.keyring.find(secret)
        except KeysUnavailable:
            message = "Fairlead does not know this key yet, and cannot reach its database. Try again."
            raise Rejection(503, "keys_unavailable", message, {"retry-after": "5"}) from None
        if key is None:
            if self.keyring.is_empty() and not (
                self._closed_to_strangers or self.settings.has_single_sign_on
            ):
                # Someone's own Fairlead, in front of their company's. `authorize` checks where the key goes.
                call.has_foreign_key = True
                return None
            raise _unknown_key()
        call.headers, call.query = headers, query
        call.record.caller, call.record.team = key.name, key.team
        if (state := key.state(time.time())) != "active":
            raise unauthenticated(f"key_{state}", f"The Fairlead key {key.name!r} is {state}.")
        self.keyring.note_use(key)
        return Caller(
            key.name, key.team, key.routes, key.models, key.requests_per_minute, key.concurrent_streams
        )

    def _key_required(self, who: str) -> Rejection:
        what = "a Fairlead key, or a token from its issuer" if self.settings.issuers else "a Fairlead key"
        return unauthenticated(
            "key_required", f"{who} needs {what}. Send it as the API key, or in the header {HEADER}."
        )


def _may_be_a_gateway(route: Route) -> bool:
    return bool(route.upstream and not route.lends_secret and not provider_at(route.upstream.host or ""))


def _unknown_key() -> Rejection:
    return unauthenticated("key_unknown", "This is not a key of this Fairlead gateway.")
