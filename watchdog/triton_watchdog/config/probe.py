"""The setting that lets the watchdog ask the probe inside Python models."""

from pathlib import Path

from triton_watchdog.config.fields import Section, setting


class ProbeSettings(Section):
    probe_dir: Path | None = setting(
        None,
        "The folder that Triton has as TRITON_WATCHDOG_PROBE_DIR. With it, a leak's line or function is named.",
        "DIR",
    )
