"""Where Triton is, and how it is watched."""

import re
import socket
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, FilePath, field_validator

from triton_watchdog.config.fields import Duration, Headers, Lines, Section, Size, check_url, setting

METRICS_PORT = 8002


def _server_url(url: str) -> str:
    url = check_url(url if "://" in url else f"http://{url}")
    if "@" in urlsplit(url).netloc:
        raise ValueError("give credentials with --triton-header, not in the URL")
    return url.rstrip("/")


ServerUrl = Annotated[str, AfterValidator(_server_url)]


class ServerSettings(Section):
    triton_url: ServerUrl = setting("http://localhost:8000", "Triton's HTTP endpoint.", "URL")
    triton_metrics_url: ServerUrl | None = setting(
        None, "Triton's metrics page. Default: port 8002 of Triton's host.", "URL"
    )
    triton_header: Headers = setting(
        (), "A header to send to Triton, as 'Name: value' or @FILE. Repeatable.", "HEADER"
    )
    triton_ca_file: FilePath | None = setting(None, "A CA bundle to trust for Triton's TLS.", "FILE")
    triton_cert_file: FilePath | None = setting(None, "A client certificate for Triton's TLS.", "FILE")
    triton_key_file: FilePath | None = setting(None, "The key of that certificate.", "FILE")
    triton_timeout: Duration = setting("5s", "How long Triton may take to answer a question.", "DURATION")
    pid: int | None = setting(
        None, "Triton's process. Default: found from its port, or from command lines.", "PID", gt=0
    )
    model_repository: Path | None = setting(
        None, "Triton's model folder, as the watchdog sees it. Default: from Triton's command line.", "DIR"
    )
    server_name: str | None = setting(None, "Names this server in alerts. Default: the host name.", "NAME")
    memory_limit: Size | None = setting(
        None, "Host memory that Triton's processes may use together. Default: the cgroup's limit.", "SIZE"
    )
    memory_limit_file: Path | None = setting(
        None, "A file with that limit in bytes, read at each sample, so that it can change.", "FILE"
    )
    gpu_memory_limit: Size | None = setting(
        None, "Memory that Triton may use on each GPU, where it has only a share. Default: all of it.", "SIZE"
    )
    watch_process: Lines = setting(
        (), "Also watch processes whose command line matches, such as a client. Repeatable.", "REGEX"
    )

    @field_validator("triton_url")
    @classmethod
    def _has_no_query(cls, url: str) -> str:
        if "?" in url:
            raise ValueError("paths are added to it, so it takes no query; give a token with --triton-header")
        return url

    @field_validator("watch_process")
    @classmethod
    def _patterns_compile(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        for pattern in patterns:
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
        return patterns

    @property
    def name(self) -> str:
        return self.server_name or socket.gethostname()

    @property
    def metrics_url(self) -> str:
        if self.triton_metrics_url:
            given = urlsplit(self.triton_metrics_url)
            return given._replace(path=given.path if given.path.strip("/") else "/metrics").geturl()
        parts = urlsplit(self.triton_url)
        host = f"[{parts.hostname}]" if ":" in (parts.hostname or "") else parts.hostname
        return f"{parts.scheme}://{host}:{METRICS_PORT}/metrics"
