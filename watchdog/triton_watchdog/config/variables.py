"""Variables given as files, as a mounted ConfigMap or Secret has them. Unlike a process's own, they can change."""

import os
from contextlib import suppress
from pathlib import Path

from triton_watchdog.core.text import decode

FOLDER_VARIABLE = "TRITON_WATCHDOG_VARIABLES_DIR"


def read_variables() -> dict[str, str]:
    variables = {}
    for file in Path(folder).glob("[!.]*") if (folder := os.environ.get(FOLDER_VARIABLE)) else ():
        with suppress(OSError):  # the kubelet removes a key's link just after its file
            variables[file.name] = decode(file.read_bytes()).strip()
    return variables
