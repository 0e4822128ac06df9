"""One attempt to post a message. The URL is a secret, so no error repeats any of it."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from pydantic import SecretStr
from urllib3 import Retry
from urllib3.exceptions import InvalidHeader

from triton_watchdog.alerts.message import Message, Origin
from triton_watchdog.core.findings import Severity
from triton_watchdog.core.http import HttpClient, HttpError, Reply
from triton_watchdog.core.units import HOUR

TIMEOUT = 10.0
MAX_RETRY_AFTER = HOUR


class DeliveryError(Exception):
    def __init__(self, problem: str, *, retry: bool = True, retry_after: float = 0.0) -> None:
        super().__init__(problem)
        self.retry = retry
        self.retry_after = retry_after  # seconds in which the sink wants no message at all


@dataclass(frozen=True, slots=True)
class Sink:
    name: str
    url: str = field(repr=False)
    render: Callable[[Origin, Message], object]
    min_severity: Severity = "warning"
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    gap: float = 0.0  # the least time between two messages
    timeout: float = TIMEOUT
    combines: bool = True  # related findings go in one message
    resend_every: float | None = None  # for a service that forgets open alerts unless they are repeated

    @property
    def receiver(self) -> str:
        """Tells it from the others without storing its URL. A new password leaves it the same receiver."""
        url = re.sub(r"^(\w+://[^/?#:]*):[^/?#]*@", r"\1@", self.url)
        return hashlib.sha256(ascii((self.name.partition("-")[0], url)).encode()).hexdigest()[:16]

    def send(self, origin: Origin, message: Message) -> None:
        """Raises DeliveryError, which says whether another attempt is worthwhile."""
        headers = {"Content-Type": "application/json", **self.headers}
        client = HttpClient(self.url, timeout=self.timeout, headers=headers, use_proxy=True)
        try:
            reply = client.request("POST", body=json.dumps(self.render(origin, message)).encode(), peek=True)
        except HttpError as error:
            hint = "its TLS certificate is not trusted; SSL_CERT_FILE names a CA bundle to trust"
            raise DeliveryError(
                hint if error.kind == "tls" and "certificate" in str(error) else str(error)
            ) from None
        finally:
            client.close()
        if not 200 <= reply.status < 300:
            raise self._refusal(reply)

    def _refusal(self, reply: Reply) -> DeliveryError:
        if reply.status in (408, 425, 429) or reply.status >= 500:
            pause = max(_retry_after(reply), float(reply.status == 429))
            return DeliveryError(f"HTTP {reply.status}", retry_after=pause)
        # Slack explains itself in one word. Other bodies may echo the request.
        word = reply.body.decode("ascii", "replace").strip()
        reason = f" ({word})" if re.fullmatch(r"[a-z_]{1,40}", word) and word not in self.url else ""
        return DeliveryError(f"HTTP {reply.status}{reason}", retry=False)


def numbered(service: str, urls: Sequence[SecretStr]) -> list[tuple[str, str]]:
    """A name for each URL: slack, slack-2 and so on."""
    return [
        (service if number == 1 else f"{service}-{number}", url.get_secret_value())
        for number, url in enumerate(urls, 1)
    ]


def _retry_after(reply: Reply) -> float:
    try:
        return min(Retry().parse_retry_after(reply.headers.get("Retry-After", "0")), MAX_RETRY_AFTER)
    except (InvalidHeader, ValueError, OverflowError):
        return 0.0
