"""Tells people of findings: each sink has its own lifecycle, stored outbox and thread."""
