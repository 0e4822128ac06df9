"""Bounded series at several resolutions, and their store."""
