"""Who is asking."""

from fairlead.proxy.server.exchange import Exchange
from fairlead.proxy.server.services import Services


async def authenticate(services: Services, exchange: Exchange) -> None:
    """Names the caller in the record, or raises Rejection."""
    request = exchange.request
    exchange.record.caller = services.fingerprints.of_request(request.headers, request.query)
