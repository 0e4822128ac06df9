"""What a kill right after a cycle would leave on disk."""

import time
from types import SimpleNamespace

import pytest

from tests.alerts.examples import report
from triton_watchdog.config.daemon import Settings
from triton_watchdog.core.units import DAY, HOUR
from triton_watchdog.daemon import Daemon
from triton_watchdog.record.snapshot import Snapshot


@pytest.mark.parametrize(("step", "is_saved"), [(10, False), (30, True), (-HOUR, True), (30 * DAY, True)])
def test_it_saves_every_so_often_and_at_once_after_a_step_of_the_clock(tmp_path, step, is_saved):
    daemon = Daemon(Settings(listen="127.0.0.1:0", state_dir=tmp_path))
    start = time.time()
    clock = SimpleNamespace(now=start)
    daemon._pipeline.clock = lambda: clock.now
    daemon._pipeline.cycle = lambda *_, **__: report([], time=clock.now)
    daemon._web.start()
    try:
        daemon._cycle()
        clock.now += step
        daemon._cycle()
        assert Snapshot(daemon._store).report.load().time == (clock.now if is_saved else start)
    finally:
        daemon._web.stop()
        daemon._pipeline.close()
        daemon._store.close()
