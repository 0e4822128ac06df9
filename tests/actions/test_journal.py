"""What is stored about actions."""

import shutil
from contextlib import closing

from tests.support.needs import ROOT
from triton_watchdog.actions.journal import Journal
from triton_watchdog.actions.safety.proofs import Proofs
from triton_watchdog.config.server import ServerSettings
from triton_watchdog.pipeline.cycle import stored_account
from triton_watchdog.storage.slot import Slot
from triton_watchdog.storage.store import Store


def test_format_1_gives_the_interrupted_job(tmp_path):
    with closing(Store(shutil.copytree(ROOT / "tests/fixtures/state-format-1", tmp_path / "state"))) as store:
        journal = Slot(store, "actions/ledger", Journal).load()
        proof = Proofs(store).of(stored_account(store, ServerSettings()), "arena")
    assert (journal.job.model, journal.job.served.versions) == ("arena", [1])
    assert journal.job.digest == proof.digest
    assert list(journal.last_outcomes) == ["retention:arena"]
    assert [(record.outcome, record.host_bytes_freed) for record in journal.records] == [("done", 70635520)]
