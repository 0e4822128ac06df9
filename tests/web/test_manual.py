"""The manual names every field of the JSON."""

import re
import typing
from dataclasses import fields, is_dataclass

import pytest

from tests.support.needs import ROOT
from triton_watchdog.commands.soak.result import Result
from triton_watchdog.core.report import DaemonReport


def field_names(kind):
    is_class = isinstance(kind, type) and is_dataclass(kind)
    own = {(one.name, one.type) for one in fields(kind)} if is_class else set()
    inner = (*typing.get_args(kind), *(its_type for _, its_type in own))
    return {name for name, _ in own}.union(*map(field_names, inner))


@pytest.mark.parametrize(("page", "kind"), [("api.md", DaemonReport), ("soak.md", Result)])
def test_every_field_is_described(page, kind):
    assert field_names(kind) - set(re.findall(r"`(\w+)`", (ROOT / "docs" / page).read_text())) == set()
