"""The settings of `soak`."""

from triton_watchdog.config.fields import Duration, Size, setting
from triton_watchdog.config.server import ServerSettings


class SoakSettings(ServerSettings):
    max_bytes_per_request: Size | None = setting(
        None, "Also fail if memory grows by more than this per request, leak or not.", "SIZE"
    )
    idle: Duration | None = setting(
        None,
        "How long to keep watching after the command. Default: a sixth of its time, from 10 s to 5 min.",
        "DURATION",
    )
    wait_for_triton: Duration = setting("30s", "How long Triton may take to appear at the start.", "DURATION")
