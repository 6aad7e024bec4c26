"""Files that only their owner may read, and that appear whole or not at all."""

import contextlib
import os
import secrets
from collections.abc import Callable, Iterable
from pathlib import Path


def private_dir(path: Path) -> Path:
    """Makes a private folder and its missing parents, which `mkdir` would leave open to all."""
    if not path.parent.exists():
        private_dir(path.parent)
    path.mkdir(mode=0o700, exist_ok=True)
    return path


def write_private(path: Path, data: bytes | Iterable[bytes | memoryview]) -> None:
    _publish(path, [data] if isinstance(data, bytes) else data, os.replace)


def secret_in(path: Path) -> str:
    """Returns the secret in this file, made at first use. Processes that race all get the same one."""
    if not path.exists():
        with contextlib.suppress(FileExistsError):
            _publish(path, [secrets.token_urlsafe(32).encode()], os.link)
    secret = path.read_text(errors="replace").strip()
    if not secret:
        secret = secrets.token_urlsafe(32)
        write_private(path, secret.encode())
    return secret


def _publish(path: Path, data: Iterable[bytes | memoryview], put: Callable[[Path, Path], None]) -> None:
    draft = private_dir(path.parent) / f".{secrets.token_hex(8)}.tmp"
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.writelines(data)
        put(draft, path)
    finally:
        draft.unlink(missing_ok=True)
