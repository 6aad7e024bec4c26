"""Names a caller by a salted fingerprint of its credential."""

import contextlib
import hashlib
import secrets
from pathlib import Path

from fairlead.proxy.records.private import secret_in, write_private

ANONYMOUS = "anonymous"
_SALT_FILE = "salt"


class Fingerprints:
    """The salt lives in the data directory, where workers share it. The store `adopt`s its database's."""

    def __init__(self, data_dir: Path | None = None) -> None:
        self._file = data_dir / _SALT_FILE if data_dir else None
        self.salt = secrets.token_urlsafe(32)
        if self._file:
            # Without a usable directory, callers are still told apart until the process ends.
            with contextlib.suppress(OSError):
                self.salt = secret_in(self._file)

    def of(self, credential: str) -> str:
        if not credential:
            return ANONYMOUS
        secret = credential.encode(errors="surrogatepass")
        return hashlib.blake2b(secret, key=self.salt.encode()[:64], digest_size=8).hexdigest()

    def adopt(self, salt: str) -> None:
        if salt != self.salt:
            self.salt = salt
            if self._file:
                with contextlib.suppress(OSError):
                    write_private(self._file, salt.encode())
