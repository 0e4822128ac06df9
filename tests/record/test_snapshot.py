import json
from dataclasses import asdict

from tests.alerts.examples import report
from triton_watchdog.config.daemon import Settings
from triton_watchdog.core.observation import Observation, TritonSample
from triton_watchdog.core.redaction import HIDDEN
from triton_watchdog.record.snapshot import Snapshot, SnapshotWriter
from triton_watchdog.storage.store import Store

SECRET = "s3cr3t"


def test_no_secret_is_stored_and_configs_outlast_triton_and_a_restart():
    values = {"innocent": SECRET, "db_password": "1234", "max_tokens": "4096", "shrinkage": "cpu:0;gpu:1"}
    config = {
        "backend": "python",
        "parameters": {name: {"string_value": value} for name, value in values.items()},
        "model_repository_agents": {"agents": [{"name": "decrypt", "parameters": {"with": SECRET}}]},
        "metric_tags": {"team": "search"},
    }
    settings = Settings(
        slack_webhook_url=f"http://127.0.0.1/{SECRET}",
        alertmanager_url=f"http://me:{SECRET}@127.0.0.1",
        triton_header=[f"Authorization: {SECRET}"],
        triton_metrics_url=f"http://127.0.0.1/metrics?token={SECRET}",
        runbook_url=f"http://me:{SECRET}@127.0.0.1/runbook",
    )
    store = Store(None)
    seen = Observation(1, triton=TritonSample("2.51.0", {}, configs={"m": config}))
    SnapshotWriter(store, settings).save(report([], triton_version="2.51.0"), seen)
    SnapshotWriter(store, settings).save(report([]), Observation(2))
    setup = Snapshot(store).setup.load()
    assert SECRET not in json.dumps(asdict(setup))
    kept = [one["string_value"] for one in setup.model_configs["m"]["parameters"].values()]
    assert kept == [HIDDEN, HIDDEN, "4096", "cpu:0;gpu:1"]
    assert (setup.versions["triton"], setup.settings["interval"]) == ("2.51.0", 10)
