"""Signatures and encrypted blobs. The stand-in takes only those that it made."""

import base64
import binascii
import hashlib


def digest(text):
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:12]


def seal(*facts):
    return base64.b64encode("|".join(("stand-in", *facts)).encode()).decode()


def unseal(blob):
    """The facts in a seal of ours, or None."""
    try:
        issuer, *facts = base64.b64decode(blob, altchars=b"-_").decode().split("|")
    except (binascii.Error, TypeError, ValueError):
        return None
    return facts if issuer == "stand-in" else None


def sign_thinking(text, seen=None):
    """Claude's signature. With `seen` it is bound to that history; without, it is valid anywhere."""
    if seen is None:
        return seal("claude", digest(text), "", "")
    return seal("claude", digest(text), seen.fingerprint, last_thought(seen))


def last_thought(seen):
    return next((digest(piece.text) for piece in reversed(seen.pieces) if piece.kind == "reasoning"), "")


def encrypt_item(item_id=""):
    """OpenAI's `encrypted_content`, bound to the item's id."""
    return seal("openai", item_id)


THOUGHT_SIGNATURE = seal("gemini")
# For redacted thinking and search results.
CLAUDE_BLOB = seal("claude-blob")
