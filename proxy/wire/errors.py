"""Fairlead's own errors, in the shape of each API's, so that SDKs show them."""

from collections.abc import Mapping

from aiohttp import web

from fairlead.budget.report import Unfittable
from fairlead.proxy.records.record import Outcome
from fairlead.sanitizers.apis import APIS
from fairlead.sanitizers.jsonio import encode
from fairlead.sanitizers.profiles import DialectName


class Rejection(Exception):
    """A request that Fairlead answers itself. `code` is stable; `message` is for a person."""

    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        headers: Mapping[str, str] | None = None,
        outcome: Outcome = "rejected",
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.message = status, code, message
        self.headers, self.outcome = headers or {}, outcome


def as_rejection(error: Exception, dialect: DialectName) -> Rejection:
    """The one place where an exception becomes an answer."""
    if isinstance(error, Rejection):
        return error
    if not isinstance(error, Unfittable):
        message = f"Fairlead failed ({type(error).__name__}). Its log has the details."
        return Rejection(500, "internal_error", message, outcome="failed")
    why = f"Fairlead cannot shrink it: {error}."
    if error.unit != "tokens":
        return Rejection(413, "request_too_large", f"Request exceeds the maximum size. {why}")
    wording = APIS[dialect].overflow.format(needed=error.needed, limit=error.limit)
    return Rejection(400, "context_length_exceeded", f"{wording}. {why}")


def error_response(rejection: Rejection, shape: DialectName) -> web.Response:
    message = rejection.message.encode(errors="replace").decode()
    body, headers = APIS[shape].write_error(rejection.status, rejection.code, message)
    return web.Response(
        status=rejection.status,
        body=encode(body),
        content_type="application/json",
        headers={**rejection.headers, **headers},
    )
