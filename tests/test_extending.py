"""A new check or action is one file and one row, as CONTRIBUTING.md says."""

from types import SimpleNamespace

import pytest

from tests.actions.bench import Bench
from tests.explain.server import explain
from tests.support.models import plain
from tests.support.triton import EXPLICIT, Triton
from triton_watchdog.actions.catalog import ACTIONS
from triton_watchdog.actions.job import Proposal, Result
from triton_watchdog.core.findings import Finding
from triton_watchdog.explain import explainer
from triton_watchdog.explain.checks import all_checks


def test_a_new_check_is_heard_wherever_its_row_stands(monkeypatch):
    def check(view, server):
        return [Finding("many", "shm_regions", "warning", f"{len(view.account.models)} models.", "")]

    for rows in ([check, *all_checks()], [*all_checks(), check]):
        monkeypatch.setattr(explainer, "all_checks", lambda rows=rows: rows)
        assert [one.summary for one in explain()] == ["4 models."]


@pytest.mark.e2e
def test_a_new_action_is_proposed_checked_run_and_reported(tmp_path, monkeypatch):
    def propose(now, model):
        if not now.account.stats(model).requests:
            yield Proposal(model, "warm", "it has had no request")

    def run(execution):
        triton.infer(execution.job.model)
        return Result("done", "it answered")

    warm = SimpleNamespace(
        VERB="warm `{}`", PAST="Warmed `{}`", propose=propose, plan=lambda _, job: job, run=run
    )
    monkeypatch.setitem(ACTIONS, "warm", warm)
    with (
        Triton(tmp_path, [plain("m")], args=EXPLICIT) as triton,
        Bench(tmp_path, triton, recycle_on_leak=True) as bench,
    ):
        assert (bench.ended("m").action, bench.ended("m").outcome) == ("warm", "done")
        assert (
            bench.finding("action_done").summary == "Warmed `m` because it has had no request; it answered."
        )
