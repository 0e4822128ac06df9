"""Errors that a model returns, on real Tritons, whose statistics call them successes."""

import json
import shlex
from contextlib import closing

import numpy as np
import pytest

from tests.support.daemon import command
from tests.support.load import load_command
from tests.support.models import Model
from tests.support.needs import ROOT
from tests.support.traffic import Traffic
from tests.support.triton import LEAKY_TRITON, Triton
from tests.support.waiting import wait_for
from triton_watchdog.commands.demo.install import CURRENT_TRITON
from triton_watchdog.commands.soak.replies import Replies, ReplyWatcher, holds_an_error
from triton_watchdog.config.soak import SoakSettings
from triton_watchdog.pipeline.cycle import Pipeline


def refusing(name, when="True", **options):
    setup = f"""
    self.count = 0
    def response():
        self.count += 1
        if {when}:
            return pb_utils.InferenceResponse([], error=pb_utils.TritonError("the tokenizer is missing"))
        return pb_utils.InferenceResponse([pb_utils.Tensor("OUT", np.ones((1, 4), np.float32))])
    self.response = response
    """
    return Model(name, setup=setup, **options)


@pytest.mark.e2e
def test_a_model_that_returns_only_errors_does_not_pass(tmp_path):
    with Triton(tmp_path, [refusing("refusing")]) as triton:
        load = shlex.join(load_command(triton, 33, refusing=10))
        flags = [*triton.flags, "--json", "--idle", "3s"]
        result = command("soak", *flags, "--", "sh", "-c", f"{load} || true", cwd=ROOT, timeout=300)
    soak = json.loads(result.stdout)["soak"]
    assert (result.returncode, soak["failed_requests"]) == (2, {"refusing": 0}), soak["reason"]
    assert soak["reason"].startswith("`refusing` answered with an error")


@pytest.mark.e2e
@pytest.mark.parametrize("version", [CURRENT_TRITON, LEAKY_TRITON])
def test_errors_are_told_from_outputs(tmp_path, version):
    models = [
        refusing("stream", responses=1),
        refusing("recovered", "self.count < 3"),
        refusing("recovered_stream", "self.count < 3", responses=1),
    ]
    with (
        Triton(tmp_path, models, version) as triton,
        Traffic(triton, {one.name: 20 for one in models}) as sent,
    ):
        settings, replies = (
            SoakSettings(triton_url=triton.url, triton_metrics_url=triton.metrics_url),
            Replies(),
        )
        watcher, healthy = ReplyWatcher(settings, replies), ("recovered", "recovered_stream")
        wait_for(lambda: all(sent.succeeded[name] for name in healthy), 60, "the models to recover")

        def has_seen_enough():
            watcher.look(pipeline.look())
            return replies.errors["stream"] and all(replies.outputs[name] >= 5 for name in healthy)

        with closing(Pipeline(settings, interval=1, confirm_after=30)) as pipeline:
            wait_for(has_seen_enough, 120, lambda: f"replies of each model: {replies}")
    assert not replies.outputs["stream"] and not any(replies.errors[name] for name in healthy)


def test_token_ids_are_no_error():
    ids = np.tile(np.array([1600, 257], np.int64), 4096)
    assert not holds_an_error(ids.tobytes())
