"""Remembers each caller's secrets, in memory and sealed in the store.

Agents summarise, delegate and resume, so a request holds neither every secret that its reply may name nor
the `NAME=` that once marked one. Before a request is masked, the vault checks whether another process has
changed the caller's rows. Before its reply is relayed, the vault writes the secrets that it held. While the
store is down, memory serves alone and the rows wait.
"""

import asyncio
import base64
import hashlib
import os
import re
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeVar

import msgspec

from fairlead.proxy.audit.background import detached
from fairlead.proxy.audit.db.database import Database, StoreError
from fairlead.proxy.config.secrets import CHANGED_FILE, looks_for_secrets
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.lessons.book import session_of
from fairlead.proxy.masking.known import MAX_SECRETS, Known, Secret
from fairlead.proxy.records.private import secret_in
from fairlead.proxy.records.record import RequestRecord

T = TypeVar("T")

_DAY, _HOUR = 86_400, 3600
_PATIENCE_SECONDS, _RETRY_SECONDS = 5, 2
_MOST_OWNERS, _MOST_UNSAVED, _NONCE_BYTES = 2000, 100_000, 12
_KEY_OF_THIS_PROCESS = os.urandom(32).hex()
_LOGIN_TOKEN = re.compile(r"(?i:bearer) +(?:sk-ant-oat|ya29\.|e[\w-]+\.([\w-]+)\.)")
_INSTALLATION_HEADERS = ("x-codex-installation-id", "x-gemini-api-privileged-user-id")
# Claude Code names its installation and its account in `metadata.user_id`.
_CLAUDE_IDS = re.compile(rb'(?:device_id|account_uuid)\\": ?\\"([\w-]{32,64})')


class Owner(NamedTuple):
    """Whose secrets a request may use: its caller's, and those of the same login's earlier tokens."""

    caller: str
    login: str | None = None

    def shares_with(self, other: "Owner") -> bool:
        return self.caller == other.caller or (self.login is not None and self.login == other.login)


def login_of(headers: Mapping[str, str], body: bytes, host: str, address: str) -> str | None:
    """Names the login behind a token that gets renewed, by what stays the same and nobody else can guess.

    That is the agent's random id for its installation or, failing that, for its session. A token's subject
    is only a claim, but no reply is restored unless this host has accepted the token.
    """
    if not (token := _LOGIN_TOKEN.match(headers.get("authorization", ""))):
        return None
    subject = ""
    with suppress(ValueError, KeyError, TypeError):
        subject = msgspec.json.decode(base64.urlsafe_b64decode(token[1] + "=="))["sub"]
    proof: list[object] = [headers[name] for name in _INSTALLATION_HEADERS if headers.get(name)]
    if not token[1] and (at := body.rfind(b'"metadata"')) >= 0:
        proof += _CLAUDE_IDS.findall(body, at, at + 1000)
    if not proof and (session := headers.get("session-id") or session_of(headers)):
        # Records show a session's id, so it does not count alone.
        proof = [session, subject or address]
    return hashlib.sha256(ascii((host, subject, proof)).encode()).hexdigest() if proof else None


def sealing_key(settings: Settings) -> str:
    """Returns the operator's key, or else that of this machine, which is made at first use."""
    if settings.secrets_key:
        return settings.secrets_key.get_secret_value()
    try:
        return secret_in(settings.data_dir / "secrets-key")
    except OSError:
        return _KEY_OF_THIS_PROCESS  # A data directory that cannot be used does not stop masking.


class Seal:
    """Seals secrets with AES-GCM. A row opens only for the owner that it was sealed for."""

    def __init__(self, key: str) -> None:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        self._cipher = AESGCM(hashlib.sha256(f"seals\0{key}".encode(errors="replace")).digest())

    def close(self, secret: Secret, owner: Owner) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, msgspec.msgpack.encode(secret), ascii(owner[:]).encode())

    def open(self, sealed: bytes, owner: Owner) -> Secret | None:
        """Returns None for what another key has sealed."""
        from cryptography.exceptions import InvalidTag

        try:
            plain = self._cipher.decrypt(
                sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], ascii(owner[:]).encode()
            )
        except (InvalidTag, ValueError):
            return None
        return msgspec.msgpack.decode(plain, type=Secret)


@dataclass(slots=True)
class _Memory:
    known: Known
    # What the store's stamp was when `known` was read.
    stamp: object = None
    # Each conversation's secrets that have been written, or are about to be, in this hour.
    saved: set[tuple[str, Secret, bool]] = field(default_factory=set)
    hour: float = 0


class _Row(NamedTuple):
    owner: Owner
    secret: Secret
    # The columns that are not sealed.
    facts: dict[str, Any]


class Vault:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self.configure(settings)
        self._memories: dict[Owner, _Memory] = {}
        self._unsaved: list[_Row] = []
        self._unredacted: list[Callable[[], None]] = []
        # From when the store fails until `_catch_up` gets an answer, no request waits for it.
        self.is_down = False
        self._catching_up: asyncio.Task[None] | None = None
        self._saving: set[asyncio.Task[None]] = set()

    def configure(self, settings: Settings) -> None:
        if looks_for_secrets(settings):
            self._key = sealing_key(settings)
        self._settings, self._changed_file = settings, str(settings.data_dir / CHANGED_FILE)

    def placeholder_key(self, salt: str) -> str:
        """Replicas that were given no key still agree on placeholders, by their database's salt."""
        return self._key if self._settings.secrets_key or self._database.file else salt

    async def known(self, owner: Owner) -> Known:
        memory = self._memory_of(owner)
        # On one machine a file says whether anything has changed, which is much quicker than a query.
        mark = self._mark() if self._database.file else None
        if not self.is_down and (mark is None or mark != memory.stamp):
            with suppress(StoreError):
                await self._read_again(owner, memory, mark)
        return memory.known

    async def _read_again(self, owner: Owner, memory: _Memory, mark: object) -> None:
        unsaved = self._unsaved[:]
        stamp, stored = await self._ask(partial(self._load, owner, mark, memory.stamp))
        if stored is None:
            return
        waiting = [row.secret for row in unsaved + self._unsaved if row.owner.shares_with(owner)]
        # The old objects stay, since they have worked out their placeholders and indexes.
        old = {secret: secret for secret in memory.known.secrets.values()}
        known = Known(old.get(secret, secret) for secret in stored + waiting)
        if known.secrets != memory.known.secrets:
            memory.known = known
        memory.stamp = stamp
        if not old.keys() <= set(known.secrets.values()):
            memory.saved.clear()  # After a purge, all is written anew.

    def remember(
        self, owner: Owner, record: RequestRecord, secrets: Iterable[Secret], sent: set[bytes]
    ) -> "asyncio.Task[None] | None":
        """Returns the task that writes them, if any need writing. The provider has the values in `sent`."""
        memory, conversation, rows = self._memory_of(owner), record.conversation or "", []
        if memory.hour != record.time // _HOUR:
            memory.saved, memory.hour = set(), record.time // _HOUR
        for secret in secrets:
            was_sent = secret.value in sent
            if (conversation, secret, was_sent) not in memory.saved:
                memory.saved.add((conversation, secret, was_sent))
                facts = {"conversation": conversation, "request_id": record.request_id, "was_sent": was_sent}
                rows.append(_Row(owner, secret, facts | {"time": record.time, "seen": record.time}))
        if not rows:
            return None
        for other, theirs in self._memories.items():
            if other.shares_with(owner):
                theirs.known = theirs.known.plus(row.secret for row in rows)
        self._unsaved = (self._unsaved + rows)[-_MOST_UNSAVED:]
        if self.is_down:
            return None
        task = asyncio.create_task(self._save(rows))
        self._saving.add(task)
        task.add_done_callback(self._saving.discard)
        return task

    def redact_stored(
        self, record: RequestRecord, secrets: list[Secret], redact: Callable[[bytes], bytes], is_sure: bool
    ) -> None:
        """Has them taken out of the caller's stored content, once the writer has had time to store it all.

        Unless it `is_sure` that they were sent, that is done only if the session began with masking off.
        """

        def in_a_thread() -> None:
            from fairlead.proxy.audit import secrets as table

            placeholders = [secret.placeholder.decode() for secret in secrets]
            if is_sure or table.mark_if_unmasked(self._database, record, placeholders):
                table.redact_contents(self._database, record.caller, redact)

        self._unredacted.append(in_a_thread)
        self._catch_up_soon()

    async def close(self) -> None:
        """Comes after the store's writer has closed."""
        if self._catching_up:
            self._catching_up.cancel()
        await asyncio.gather(*self._saving)
        if self._unsaved or self._unredacted:
            await self._catch_up_now()

    def _memory_of(self, owner: Owner) -> _Memory:
        if not (memory := self._memories.pop(owner, None)):
            shared = [theirs.known for other, theirs in self._memories.items() if other.shares_with(owner)]
            memory = _Memory(Known(secret for known in shared for secret in known.secrets.values()))
        self._memories[owner] = memory
        if len(self._memories) > _MOST_OWNERS:
            del self._memories[next(iter(self._memories))]
        return memory

    def _mark(self) -> tuple[bytes, float]:
        """Changes each hour too, so that secrets expire in memory as they do in the store."""
        mark = b""
        with suppress(OSError), open(self._changed_file, "rb", buffering=0) as file:
            mark = file.read(64)
        return mark, time.time() // _HOUR

    async def _ask(self, work: Callable[[], T]) -> T:
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                return await detached(work)
        except (StoreError, OSError) as error:
            self.is_down = True
            self._catch_up_soon()
            raise StoreError(type(error).__name__) from error

    async def _save(self, rows: list[_Row]) -> None:
        with suppress(StoreError):
            await self._ask(partial(self._write, rows))
            written = set(map(id, rows))
            self._unsaved = [row for row in self._unsaved if id(row) not in written]
            self.is_down = False

    def _catch_up_soon(self) -> None:
        async def until_done() -> None:
            while self.is_down or self._unredacted:
                await asyncio.sleep(_RETRY_SECONDS)
                await self._catch_up_now()

        if not self._catching_up or self._catching_up.done():
            self._catching_up = asyncio.create_task(until_done())

    async def _catch_up_now(self) -> None:
        due = self._unredacted[:]
        await self._save(self._unsaved[:])
        if self.is_down:
            return
        with suppress(StoreError):
            for redact in due:
                await detached(redact)
                self._unredacted.remove(redact)

    # The rest block, and run in a thread.

    def _load(self, owner: Owner, mark: object, old_stamp: object) -> tuple[object, list[Secret] | None]:
        """Returns the store's stamp and, if that has changed, the owner's secrets."""
        from fairlead.proxy.audit import secrets as table

        now = time.time()
        whose = self._database, *owner, now - self._settings.secrets_days * _DAY
        stamp = mark or (table.stamp_of(*whose), now // _HOUR)
        if stamp == old_stamp:
            return stamp, None
        seal, secrets = Seal(self._key), dict[str, Secret]()
        for row in table.sealed_rows(*whose):
            is_wanted = row.placeholder not in secrets and len(secrets) < MAX_SECRETS
            if is_wanted and (secret := seal.open(row.sealed, Owner(row.caller, row.login))):
                secrets[row.placeholder] = secret
        return stamp, list(secrets.values())

    def _write(self, rows: list[_Row]) -> None:
        from fairlead.proxy.audit import secrets as table

        seal = Seal(self._key)
        table.save(
            self._database,
            [
                facts
                | owner._asdict()
                | {"placeholder": secret.placeholder.decode(), "kind": secret.kind, "name": secret.name}
                | {"sealed": seal.close(secret, owner)}
                for owner, secret, facts in rows
            ],
        )
