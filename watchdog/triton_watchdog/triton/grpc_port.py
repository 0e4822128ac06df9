"""Triton's gRPC port, over which models are loaded where possible.

A load over HTTP occupies one of Triton's HTTP workers until it ends. Every connection that this worker
keeps alive hangs meanwhile, and on a quiet server that can be all of them.
"""

from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from triton_watchdog.config.daemon import DoctorSettings, Settings
from triton_watchdog.core.observation import ServerProcess
from triton_watchdog.triton.arguments import is_on, option

STALL = "A recycle has to load over HTTP, which stalls kept-alive HTTP connections until the load ends."
STALL_FIX = "Leave Triton's gRPC on. Behind a proxy or a port mapping, pass --triton-grpc-address."


@dataclass(frozen=True, slots=True)
class GrpcPort:
    address: str
    tls: bool

    def connect(self, settings: Settings) -> Any:
        from tritonclient.grpc import InferenceServerClient  # 12 MiB that only a recycle needs

        return InferenceServerClient(
            self.address,
            ssl=self.tls,
            root_certificates=settings.triton_ca_file,
            private_key=settings.triton_key_file or settings.triton_cert_file,
            certificate_chain=settings.triton_cert_file,
            channel_args=[("grpc.enable_http_proxy", 0)],
        )


def find(settings: Settings | DoctorSettings, server: ServerProcess | None) -> GrpcPort | None:
    arguments = server.arguments if server else ()
    tls = option(arguments, "--grpc-use-ssl", "false").lower() in ("true", "on", "1")
    if settings.triton_grpc_address:
        return GrpcPort(settings.triton_grpc_address, tls)
    url = urlsplit(settings.triton_url)
    # Whoever routes the watchdog through a proxy does not expect it to go around.
    is_direct = url.scheme == "http" and str(url.port) == option(arguments, "--http-port", "8000")
    if not (server and is_direct and is_on(arguments, "--allow-grpc")):
        return None
    host = f"[{url.hostname}]" if ":" in (url.hostname or "") else url.hostname
    return GrpcPort(f"{host}:{option(arguments, '--grpc-port', '8001')}", tls)
