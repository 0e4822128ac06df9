"""HTTP requests with a deadline and a size limit. No redirect is followed, and no error holds a secret."""

import base64
import http.client
import io
import socket
import ssl
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import parse_qsl, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.exceptions import HTTPError

from triton_watchdog.core.redaction import without_echoes
from triton_watchdog.core.text import decode
from triton_watchdog.core.units import MIB, format_size

LOOPBACK = ("localhost", "127.0.0.1", "::1")
_PLAIN_HEADERS = ("user-agent", "connection", "content-type", "accept-encoding")

Failure = Literal["unreachable", "timeout", "tls", "too_large", "invalid"]


class HttpError(Exception):
    """No whole reply came. The message is the cause alone, such as "Connection refused"."""

    def __init__(self, kind: Failure, cause: str) -> None:
        super().__init__(cause)
        self.kind = kind


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    headers: Mapping[str, str]  # in any case
    body: bytes  # an error's is without the credentials that were sent


class HttpClient:
    """Sends requests to `url` and to paths below it. A login in the URL becomes a header."""

    def __init__(
        self,
        url: str,
        *,
        timeout: float,
        max_bytes: int = 8 * MIB,
        headers: Mapping[str, str] | None = None,
        tls: ssl.SSLContext | None = None,
        use_proxy: bool = False,
        retries: urllib3.Retry | Literal[False] = False,
    ) -> None:
        self._url, login = _split_login(url)
        self._timeout, self._max_bytes, self._retries = timeout, max_bytes, retries
        self._headers = urllib3.HTTPHeaderDict({"User-Agent": "triton-watchdog"})
        self._headers.update({"Authorization": login} if login else {})
        self._headers.update(headers or {})
        self._tls, self._use_proxy = tls, use_proxy
        self._pools: urllib3.PoolManager | None = None

    def request(
        self,
        method: str,
        path: str = "",
        body: bytes | None = None,
        *,
        peek: bool = False,
        timeout: float | None = None,
    ) -> Reply:
        """With `peek` the status is what counts: the body is only its first bytes, or empty."""
        timeout = timeout or self._timeout
        try:
            self._pools = self._pools or self._open()
            response = self._pools.urlopen(
                method,
                self._url + path,
                body=body,
                headers=self._headers,
                timeout=urllib3.Timeout(total=timeout),
                retries=self._retries,
                redirect=False,  # the headers are for this server alone
                preload_content=False,
            )
            try:
                content = _first_bytes(response) if peek else response.read(self._max_bytes + 1)
            finally:
                response.close()  # a reply that was read to its end has already given its connection back
                response.release_conn()
                if self._headers.get("Connection") == "close":
                    self.close()  # urllib3 would use it again unless the server, too, says that it closes
        except (HTTPError, OSError, ValueError) as error:
            raise self._explain(error, timeout) from None
        if len(content) > self._max_bytes:
            raise HttpError("too_large", f"the reply is larger than {format_size(self._max_bytes)}")
        if response.status >= 300:
            content = without_echoes(decode(content), self.credentials()).encode()
        return Reply(response.status, response.headers, content)

    def close(self) -> None:
        if self._pools:
            self._pools.clear()

    def credentials(self) -> list[str]:
        sent = [value for name, value in self._headers.items() if name.lower() not in _PLAIN_HEADERS]
        sent += [value or name for name, value in parse_qsl(urlsplit(self._url).query, True)]
        with suppress(ValueError):
            login = self._headers.get("Authorization", "").removeprefix("Basic ")
            sent.append(base64.b64decode(login, validate=True).decode().partition(":")[2])
        return sent

    def _open(self) -> urllib3.PoolManager:
        parts = urlsplit(self._url)
        proxy = getproxies().get(parts.scheme) if self._use_proxy else None
        if proxy and parts.hostname not in LOOPBACK and not proxy_bypass(parts.netloc):
            proxy, login = _split_login(proxy if "://" in proxy else f"http://{proxy}")
            headers = {"Proxy-Authorization": login} if login else None
            pools: urllib3.PoolManager = urllib3.ProxyManager(
                proxy, proxy_headers=headers, ssl_context=self._tls
            )
        else:
            pools = urllib3.PoolManager(ssl_context=self._tls)
        pools.pool_classes_by_scheme = _POOLS
        return pools

    def _explain(self, error: BaseException, timeout: float) -> HttpError:
        # urllib3's own errors quote the URL. The socket's error inside says what happened.
        while not isinstance(error, OSError) and (inner := error.__cause__ or error.__context__):
            error = inner
        if isinstance(error, ssl.SSLError):
            return HttpError("tls", getattr(error, "verify_message", None) or error.reason or "TLS failed")
        if isinstance(error, TimeoutError | urllib3.exceptions.ReadTimeoutError):
            return HttpError("timeout", f"no answer within {timeout:g} s")
        if isinstance(error, OSError):
            return HttpError("unreachable", error.strerror or "no reply")
        return HttpError("invalid", f"no valid answer ({type(error).__name__})")


def _split_login(url: str) -> tuple[str, str | None]:
    parts = urlsplit(url)
    if parts.username is None:
        return url, None
    login = base64.b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode()).decode()
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl(), f"Basic {login}"


def _first_bytes(response: urllib3.BaseHTTPResponse) -> bytes:
    with suppress(HTTPError, OSError):
        return response.read1(256)
    return b""


class _DeadlineReader(io.RawIOBase):
    """A socket's timeout restarts at each byte, so a trickle never trips it. This one counts down."""

    def __init__(self, stream: Any, sock: socket.socket) -> None:
        self._stream, self._sock = stream, sock
        self._deadline = time.monotonic() + (sock.gettimeout() or 0)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        self._sock.settimeout(left)
        return int(self._stream.readinto(buffer))

    def close(self) -> None:
        self._stream.close()
        super().close()


class _DeadlineResponse(http.client.HTTPResponse):
    def __init__(self, sock: socket.socket, *arguments: Any, **options: Any) -> None:
        super().__init__(sock, *arguments, **options)
        self.fp = io.BufferedReader(_DeadlineReader(self.fp.detach(), sock))


def _with_deadline(pool: type, connection: type) -> type:
    bounded = type(connection.__name__, (connection,), {"response_class": _DeadlineResponse})
    return type(pool.__name__, (pool,), {"ConnectionCls": bounded})


_POOLS: Any = {
    "http": _with_deadline(urllib3.HTTPConnectionPool, HTTPConnection),
    "https": _with_deadline(urllib3.HTTPSConnectionPool, HTTPSConnection),
}
