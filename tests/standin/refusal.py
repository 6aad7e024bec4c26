"""A provider's error, in the shape of each API."""

_ANTHROPIC_TYPES = {
    401: "authentication_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
    529: "overloaded_error",
}
_GOOGLE_STATUSES = {401: "UNAUTHENTICATED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED", 500: "INTERNAL"}


class Refusal(Exception):
    """`body` replaces the API's own shape, and `extra` adds fields to its error object."""

    def __init__(self, message, status=400, *, code=None, param=None, body=None, in_stream=False, **extra):
        super().__init__(message)
        self.message = message
        self.status = status
        self.code = code
        self.param = param
        self.body = body
        self.in_stream = in_stream
        self.extra = extra

    def payload(self, dialect):
        if self.body is not None:
            return self.body
        if dialect == "bedrock":
            return {"message": self.message}
        if dialect == "gemini":
            status = _GOOGLE_STATUSES.get(self.status, "INVALID_ARGUMENT")
            return {"error": {"code": self.status, "message": self.message, "status": status, **self.extra}}
        if dialect == "anthropic":
            kind = _ANTHROPIC_TYPES.get(self.status, "invalid_request_error")
            return {"type": "error", "error": {"type": kind, "message": self.message, **self.extra}}
        error = {"message": self.message, "type": "invalid_request_error", "param": self.param}
        return {"error": {**error, "code": self.code, **self.extra}}


def require(condition, message, status=400, **details):
    if not condition:
        raise Refusal(message, status, **details)
