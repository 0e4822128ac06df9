"""The page and a bundle, in a real browser, beside a real Triton that sleeps, freezes, leaks and is killed."""

import os
import re
import signal

import pytest

from tests.support.daemon import Daemon
from tests.support.models import Model, leaking
from tests.support.traffic import Traffic
from tests.support.triton import EXPLICIT, Triton
from tests.web.test_morning_after import as_page, bundled, incident
from tests.web.test_on_call import opened, row
from triton_watchdog.core.units import KIB, format_size

pytestmark = [pytest.mark.e2e, pytest.mark.xdist_group("browser")]


def test_a_sleep_a_freeze_a_wake_a_leak_and_a_kill(tabs, tmp_path):
    rare = Model("rare", setup="self.weights = np.ones(80 << 20, np.uint8)")
    probe = tmp_path / "probe"
    flags = [
        "--probe-dir",
        probe,
        "--confirm-after",
        "12s",
        "--sleep-idle-after",
        "4s",
        "--allow-model",
        "rare",
    ]
    models, env = (
        [leaking("ranker", 256 * KIB, with_probe=True), rare],
        {"TRITON_WATCHDOG_PROBE_DIR": str(probe)},
    )
    with (
        Triton(tmp_path, models, args=EXPLICIT, env=env) as triton,
        Daemon(tmp_path, *flags, triton=triton) as daemon,
    ):
        daemon.finding("action_done")
        daemon.until(lambda: any(one["sleep"] for one in daemon.status()["models"]), what="the sleep")
        os.kill(triton.pid, signal.SIGSTOP)
        try:
            daemon.until(lambda: daemon.source("triton")["state"] == "hung", what="the freeze")
            for tab in opened(tabs, daemon.url):
                assert "Triton does not answer" in " ".join(tab.page.locator("h1, #detail").all_inner_texts())
                assert row(tab.page, "rare").locator(".state").inner_text() == "asleep"
        finally:
            os.kill(triton.pid, signal.SIGCONT)

        # Busy from now on, so that it does not go back to sleep.
        with Traffic(triton, {"ranker": 10, "rare": 5}):
            daemon.until(lambda: "woken" in daemon.findings("action_done")[0]["summary"], what="the wake")
            for tab in opened(tabs, daemon.url):
                assert not re.search("asleep|wakes it", tab.page.text_content("main"))
            daemon.until(lambda: [one for one in daemon.findings("leak") if one["line"]], 180, "the line")
            held = daemon.series("host/model/ranker")["memory_bytes"]
            triton.kill()
        daemon.finding("server_died")
        triton.start()
        leak = daemon.until(
            lambda: [one for one in daemon.status()["incidents"] if one["kind"] == "leak" and one["line"]],
            what="the leak's incident",
        )[0]
        assert daemon.stop() == 0

    assert leak["memory_bytes"] >= held
    done, url = as_page(bundled(tmp_path))
    assert done.returncode == 1 and "1/model.py:" in done.stdout and "Action: sleep rare: done" in done.stdout
    for tab in opened(tabs, url):
        text = incident(tab.page, "leak").text_content()
        assert leak["line"]["text"] in text and f"It holds {format_size(leak['memory_bytes'])}" in text
        assert "ranker (host memory) by" in incident(tab.page, "server died").inner_text()
        assert "sleep rare" in tab.page.inner_text("#actions")
