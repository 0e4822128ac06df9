"""Real, reported leaks in released libraries, each with the release that fixes it."""
