from tests.proxy.server.conftest import plain_environment  # noqa: F401
