import html
import json
from urllib.parse import quote

import pytest

from triton_watchdog.core.findings import Incident
from triton_watchdog.core.redaction import redact, without_echoes
from triton_watchdog.storage.codec import decode


@pytest.mark.parametrize(
    ("text", "safe"),
    [
        (
            "Nothing at http://h:8002/metrics?a=b&c=d: refused.",
            "Nothing at http://h:8002/metrics?[hidden]: refused.",
        ),
        ("Run `curl 'https://h?to'ken'`.", "Run `curl 'https://h?[hidden]'`."),
        ("postgres://me:p@ss@db/x and s3://key@b", "postgres://[hidden]@db/x and s3://[hidden]@b"),
        ("Is it http://h/a@b? See https://h/x#y.", "Is it http://h/a@b? See https://h/x#y."),
    ],
)
def test_a_url_keeps_all_but_its_login_and_query(text, safe):
    assert redact(text) == safe == redact(safe)


def test_what_an_earlier_release_stored_is_redacted_as_it_is_loaded():
    url, safe = "http://h?token=abc", "http://h?[hidden]"
    stored = {"id": "a", "kind": "leak", "severity": "info", "summary": url, "remedy": url, "evidence": [url]}
    loaded = decode(Incident, json.dumps(stored).encode())
    assert (loaded.summary, loaded.remedy, loaded.evidence) == (safe, safe, (safe,))


@pytest.mark.parametrize(
    "escape", [str, html.escape, quote, lambda text: json.dumps(text)[1:-1].replace("/", r"\/")]
)
def test_an_echo_is_hidden_however_it_is_escaped(escape):
    token = 'a/b+c"d&e='
    assert (
        without_echoes(f"bad key {escape(token)} in a row", [f"Bearer {token}", "a"])
        == "bad key [hidden] in a row"
    )
