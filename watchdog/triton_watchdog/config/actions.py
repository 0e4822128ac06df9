"""What the watchdog may do to the server. All of it is off by default."""

from triton_watchdog.config.fields import Duration, Names, Section, setting


class ActionSettings(Section):
    allow_model: Names = setting((), "Models that actions may touch. Repeatable.", "GLOB")
    dry_run: bool = setting(False, "Decide and report actions, but make no call.")
    recycle_on_leak: bool = setting(
        False, "Reload the suspect of a critical leak, or a model whose stub died."
    )
    recycle_idle_after: Duration | None = setting(
        None, "Reload a model that retains memory after this long idle.", "DURATION"
    )
    unload_idle_after: Duration | None = setting(None, "Unload a model after this long idle.", "DURATION")
