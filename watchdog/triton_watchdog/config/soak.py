"""The settings of `soak`."""

from triton_watchdog.config.server import ServerSettings


class SoakSettings(ServerSettings):
    pass
