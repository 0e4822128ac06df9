"""Recycles and unloads models: the only code that changes the server."""
