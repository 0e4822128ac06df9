"""The templates, and the filters that they use. Whatever they are given is escaped."""

import base64
import hashlib
import re
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from triton_watchdog.accounting.holders import CONTAINER, SHM, holder
from triton_watchdog.core.dates import date
from triton_watchdog.core.findings import INCIDENTS_KEPT_FOR
from triton_watchdog.core.units import format_duration, format_size
from triton_watchdog.web import wording
from triton_watchdog.web.query import PER_PAGE
from triton_watchdog.web.view import is_rising

_STYLE, _SCRIPT = (
    (files(__package__) / "templates" / name).read_text(encoding="utf-8") for name in ("page.css", "page.js")
)


def render(template: str, **context: object) -> str:
    return _TEMPLATES.get_template(template).render(context).encode(errors="backslashreplace").decode()


def _explained(name: str) -> str:
    """One of the daemon's series, in words."""
    place = holder(name)
    if place.role is None:
        totals = {CONTAINER: "Triton's whole cgroup, without cached files", SHM: "Shared memory in /dev/shm"}
        return totals.get(name, "The whole GPU, with all programs on it")
    who = (
        "a model's processes" if place.model else "a watched client" if place.client else "the server process"
    )
    return f"{'GPU' if place.gpu else 'Host'} memory of {who}"


def _shortened(name: str) -> str:
    """The start of a GPU's UUID tells it from the others, and the rest would fill a phone's line."""
    return re.sub(r"^(gpu/(?:GPU|MIG)-[0-9a-f]{8})-[0-9a-f-]{27}", r"\1…", name)


def _sentence(text: str) -> Markup:
    """Findings quote names and commands in backticks. An odd one is part of a name, so all are kept."""
    parts = text.split("`")
    if len(parts) % 2 == 0:
        return escape(text)
    code = Markup("<code>{}</code>")
    return Markup().join(code.format(part) if index % 2 else part for index, part in enumerate(parts))


def _anchor(name: str, prefix: str) -> str:
    """The same from one refresh to the next, whatever the name holds."""
    return f"{prefix}-{hashlib.sha256(name.encode(errors='backslashreplace')).hexdigest()[:12]}"


def _source_hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


_TEMPLATES = Environment(
    loader=PackageLoader("triton_watchdog.web"),
    autoescape=True,
    undefined=StrictUndefined,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters.update(
    size=format_size,
    duration=format_duration,
    date=date,
    sentence=_sentence,
    explained=_explained,
    shortened=_shortened,
    anchor=_anchor,
    csv_file_name=wording.csv_file_name,
)
_TEMPLATES.tests.update(rising=is_rising)
_TEMPLATES.globals.update(
    wording=wording,
    PER_PAGE=PER_PAGE,
    INCIDENTS_KEPT_FOR=INCIDENTS_KEPT_FOR,
    STYLE=Markup(_STYLE),
    SCRIPT=Markup(_SCRIPT),
    # A second line of defence after escaping: nothing else may run or load.
    POLICY=f"default-src 'none'; style-src {_source_hash(_STYLE)}; script-src {_source_hash(_SCRIPT)}; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'self'",
)
