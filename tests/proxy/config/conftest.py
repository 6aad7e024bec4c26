from tests.proxy.cli.conftest import fairlead, plain_environment  # noqa: F401
