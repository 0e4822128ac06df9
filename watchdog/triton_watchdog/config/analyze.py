"""The settings of `analyze`."""

from triton_watchdog.config.fields import Duration, Section, setting


class AnalyzeSettings(Section):
    confirm_after: Duration | None = setting(None, "The least time that growth must last.", "DURATION")
