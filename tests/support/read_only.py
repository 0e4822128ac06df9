"""File modes do not bind root, so a read-only folder takes a mount."""

import shlex

from tests.support.sleep import after_mounting


def read_only(folder):
    """A wrapper for a command, which alone sees the mount."""
    path = shlex.quote(str(folder))
    return after_mounting(f"mount --bind {path} {path} && mount -o remount,bind,ro {path}")
