"""The settings of `analyze`."""

from triton_watchdog.config.fields import Section


class AnalyzeSettings(Section):
    pass
