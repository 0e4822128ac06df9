"""Settings: each is a flag, a TRITON_WATCHDOG_* variable and a key in the TOML file, in that order."""
