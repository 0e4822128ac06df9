"""Saved logs and Prometheus, as traces."""
