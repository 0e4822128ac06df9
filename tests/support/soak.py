"""Runs the `soak` command on a recording, in place of a server and a load."""

import re
from unittest.mock import patch

from click.testing import CliRunner

from tests.support.needs import ROOT
from triton_watchdog.commands.soak import command


def soak_of(recording, *flags):
    """Its standard output. The test process keeps its own logging and signals."""
    with (
        patch.object(command, "record", return_value=recording),
        patch.object(command, "interrupt_on_termination"),
        patch.object(command.logs, "configure"),
    ):
        return (
            CliRunner().invoke(command.soak, [*map(str, flags), "--", "load"], catch_exceptions=False).stdout
        )


def lines_of_the_manual(outcome):
    """The example in docs/soak.md that ends with this outcome, without its figures."""
    examples = re.findall(r"```text\n(.*?)```", (ROOT / "docs/soak.md").read_text(), re.DOTALL)
    (example,) = (one for one in examples if f"{outcome}: " in one)
    return without_figures(example)


def without_figures(output):
    return re.sub(r"\d[\d.,]*( ([KMG]i)?B)?", "N", output).strip().splitlines()
