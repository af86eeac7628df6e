"""The service's HTTP client, which takes the same proxy and trusts the same authorities as git and uv."""

import ssl
from collections.abc import Sequence
from functools import cache

import aiohttp

from bot.sandbox.network import Network


def client_session(
    network: Network, timeout: float, tracing: Sequence[aiohttp.TraceConfig] = ()
) -> aiohttp.ClientSession:
    # Not `trust_env`: it also reads ~/.netrc, and then will not send a token to a host that is listed there.
    async def route(
        request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        request.update_proxy(network.proxy_for(request.url), None, None)
        try:
            return await send(request)
        except aiohttp.ClientHttpProxyError as error:
            # Its own text quotes the proxy's password, and may end up on a check.
            raise ProxyRefused(f"the proxy answered {error.status}") from None

    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=_trusting(network.bundle())),
        timeout=aiohttp.ClientTimeout(total=timeout),
        middlewares=[route],
        trace_configs=list(tracing),
    )


@cache
def _trusting(bundle: str) -> ssl.SSLContext:
    """Reading a system's authorities takes a tenth of a second."""
    return ssl.create_default_context(cadata=bundle)


class ProxyRefused(aiohttp.ClientError):
    """The proxy would not open a tunnel."""
