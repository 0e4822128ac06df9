"""Pure functions from a series' past to its verdict: no I/O, no clock, no logging."""
