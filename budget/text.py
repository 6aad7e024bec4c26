"""How many tokens a text takes, estimated from its bytes."""

from fairlead.sanitizers.profiles import Tokenizer

_FACTORS: dict[Tokenizer, float] = {"openai": 1.0, "gemini": 1.05, "claude": 1.08, "claude-5": 1.08 * 1.36}


def text_tokens(text: str, tokenizer: Tokenizer) -> int:
    size = len(text) if text.isascii() else len(text.encode(errors="replace"))
    return int((size + 3) * _FACTORS[tokenizer]) // 4
