"""Gemini's replies as Code Assist wraps them."""

from tests.standin.replies import gemini
from tests.standin.replies.reply import sse

STREAM_TYPE = gemini.STREAM_TYPE
failure, count = gemini.failure, gemini.count


def whole(answer):
    return {"response": gemini.whole(answer)}


def stream(answer):
    return [sse(whole(answer))]
