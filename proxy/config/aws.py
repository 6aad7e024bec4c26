"""Signs Bedrock requests with this machine's own AWS credentials. Needs the `aws` extra."""

import re

from fairlead.proxy.config.errors import UserError

_REGION = re.compile(r"\.([a-z]{2}(?:-[a-z]+)+-\d+)\.")


class AwsSigner:
    def __init__(self, route: str, host: str, region: str | None) -> None:
        try:
            import botocore.session
        except ImportError:
            raise UserError(
                f"routes.{route}.aws_sign needs botocore: install Fairlead with its `aws` extra."
            ) from None
        self._session = botocore.session.get_session()
        named = _REGION.search(host)
        self._service = "bedrock-mantle" if host.startswith("bedrock-mantle.") else "bedrock"
        self.region = region or (named[1] if named else "")
        if not self.region:
            raise UserError(f"routes.{route}.aws_region is required, since the upstream's host names none.")

    def sign(self, method: str, url: str, headers: dict[str, str], body: bytes) -> dict[str, str]:
        """These headers and their signature. It blocks while credentials are fetched or renewed."""
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.exceptions import NoCredentialsError

        if (credentials := self._session.get_credentials()) is None:
            raise NoCredentialsError
        request = AWSRequest(method, url, headers, body)
        SigV4Auth(credentials.get_frozen_credentials(), self._service, self.region).add_auth(request)
        return dict(request.headers.items())
