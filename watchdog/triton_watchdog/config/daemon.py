"""The settings of `run`, and of the commands that take a part of them."""

import re
from typing import Literal

from pydantic import field_validator

from triton_watchdog.config.actions import ActionSettings
from triton_watchdog.config.alerts import AlertSettings
from triton_watchdog.config.fields import Duration, Names, Section, setting
from triton_watchdog.config.probe import ProbeSettings
from triton_watchdog.config.server import ServerSettings
from triton_watchdog.config.state import RecordSettings

_HOST = r"\[[0-9a-fA-F:.]+\]|[\w.-]+"


class ListenSettings(Section):
    listen: str = setting("127.0.0.1:19277", "The address of the page, the API and the metrics.", "HOST:PORT")

    @field_validator("listen")
    @classmethod
    def _is_address(cls, address: str) -> str:
        match = re.fullmatch(rf"({_HOST})?:([0-9]{{1,5}})", address)
        if not match or int(match[2]) > 65535:
            raise ValueError(f"{address!r} is not an address such as 127.0.0.1:19277")
        return address

    @property
    def address(self) -> tuple[str, int]:
        host, port = self.listen.rsplit(":", 1)
        return host.strip("[]") or "0.0.0.0", int(port)


class DoctorSettings(ActionSettings, AlertSettings, ProbeSettings, ServerSettings):
    pass


class Settings(ActionSettings, AlertSettings, RecordSettings, ListenSettings, ProbeSettings, ServerSettings):
    expose_page: Names = setting(
        (),
        "Serve the page and the API to any peer that asks for this host name; * is every name. "
        "Default: only to this machine or pod. Repeatable.",
        "HOST",
    )
    interval: Duration = setting("10s", "The time between samples.", "DURATION", ge=0.1, le=3600)
    confirm_after: Duration = setting(
        "30m", "How long growth must last to be a leak. Scales the detector's other times.", "DURATION", ge=1
    )
    log_level: Literal["debug", "info", "warning", "error"] = setting("info", "The least level to log.")

    @field_validator("expose_page")
    @classmethod
    def _are_host_names(cls, hosts: tuple[str, ...]) -> tuple[str, ...]:
        for host in hosts:
            if not re.fullmatch(rf"\*|{_HOST}", host):
                raise ValueError(f"{host!r} is not a host name; give no scheme or port, as in wd.example.com")
        return tuple(host.lower().removesuffix(".") for host in hosts)
