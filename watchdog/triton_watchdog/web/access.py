"""Who may see the page and the API, which show errors and lines of the models' source."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from triton_watchdog.core.http import LOOPBACK

# No other site's page can be served under such a name, so none can read the reply by rebinding its DNS.
_ALWAYS_OURS = re.compile(r"|(.+\.)?localhost|[0-9.]+|\[[0-9a-f:.]+\]")


@dataclass(frozen=True, slots=True)
class Access:
    listen_host: str  # as the user wrote it
    listen_ip: str
    exposed_as: Collection[str] = ()

    def refusal(self, peer: str, host_header: str) -> str | None:
        host = re.sub(r"\.?(:[0-9]*)?$", "", host_header.lower(), count=1)
        if host in self.exposed_as or "*" in self.exposed_as:
            return None
        # Not all of 127/8: a service mesh passes on the whole cluster's requests from an address there.
        if peer.removeprefix("::ffff:") not in (*LOOPBACK, self.listen_ip):
            problem = "The page and the API are served only to the daemon's own machine or pod. Forward the port, or"
        elif host != self.listen_host.lower() and not _ALWAYS_OURS.fullmatch(host):
            problem = "The page and the API are not served under this host name. Use localhost, or"
        else:
            return None
        return f"{problem} start the daemon with --expose-page and the host name in your URL."
