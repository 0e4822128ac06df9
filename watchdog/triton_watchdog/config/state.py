"""Where the daemon keeps its state, for the daemon and for the commands that read it."""

from pathlib import Path

from platformdirs import user_state_path

from triton_watchdog.config.fields import Section, setting


class StateSettings(Section):
    state_dir: Path | None = setting(
        None, "Where history and alerts are kept. Default: triton-watchdog in the XDG state folder.", "DIR"
    )

    @property
    def state_path(self) -> Path:
        return self.state_dir or user_state_path("triton-watchdog")


class RecordSettings(StateSettings):
    """For the daemon alone."""

    state_is_temporary: bool = setting(False, "The state folder goes with the pod, and the page says so.")
