"""Alerts from end to end: the real daemon, a real Triton, and a Slack that has a bad day."""

import pytest

from tests.support.daemon import Daemon
from tests.support.models import plain
from tests.support.receiver import SILENCE, Receiver
from tests.support.triton import Triton
from tests.support.waiting import wait_for

pytestmark = pytest.mark.e2e


def test_an_alert_gets_through_once_pings_no_one_and_leaks_no_url(tmp_path):
    name = "<!channel>"
    folder = tmp_path / "models" / name
    (folder / "1").mkdir(parents=True)
    (folder / "config.pbtxt").write_text(
        plain(name).config_text().replace("python", "onnxruntime")
    )  # absent here
    with (
        Triton(tmp_path, [], args=["--exit-on-error=false"]) as triton,
        Receiver(429, 500, SILENCE) as slack,
        Receiver() as hook,
    ):
        (tmp_path / "slack-url").write_text(slack.url + "\n")
        sinks = ["--slack-webhook-url", f"@{tmp_path}/slack-url", "--webhook-url", hook.url]
        with Daemon(tmp_path, *sinks, "--log-level", "debug", triton=triton) as daemon:

            def about_it():
                return [text for text in slack.texts() if "load failed (" in text]

            wait_for(about_it, 120, "Slack to take the alert")
            daemon.cycles(1)
            daemon.until(lambda: not any(sink["queued"] for sink in daemon.status()["sinks"]))
            daemon.kill()
            daemon.start()
            daemon.finding("load_failed")
            daemon.cycles(3)
            shown = [daemon.log(), daemon.metrics(), str(daemon.status()), daemon.get("/").data.decode()]

    assert [request.answer for request in slack.requests[:4]] == [429, 500, SILENCE, 200]
    assert len(about_it()) == len(hook.events("load_failed")) == 1
    assert "&lt;!channel&gt;" in about_it()[0] and "<!" not in about_it()[0]
    assert "no answer within" in shown[0]
    stored = b"".join(path.read_bytes() for path in daemon.state_dir.iterdir()).decode("latin-1")
    assert not any(Receiver.SECRET in text for text in (*shown, stored))
