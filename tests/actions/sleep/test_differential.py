"""For generated models and traffic on a real Triton, a sleeping model answers as an awake one does, or was refused.

A test's number is its seed. With `-rP`, each prints what became of its case.
"""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.actions.sleep.generated import Case
from tests.support.onnx import backend_args
from tests.support.sleep import is_asleep, load_with, obstacle, put_to_sleep, served_config, served_versions
from tests.support.triton import EXPLICIT, Triton

pytestmark = pytest.mark.e2e

QUICK_SEEDS = 6


@pytest.fixture(scope="module")
def triton(tmp_path_factory):
    folder = tmp_path_factory.mktemp("differential")
    with Triton(folder, [], args=(*EXPLICIT, *backend_args(folder))) as triton:
        yield triton


@pytest.fixture
def case(triton, seed):
    case = Case(seed)
    case.write(triton.repository)
    if case.is_overridden:
        parameters = case.config["parameters"] | {"override": {"string_value": "1"}}
        load_with(triton, case.name, case.config | {"parameters": parameters})
    else:
        load_with(triton, case.name)
    if case.ensemble:
        triton.load(case.ensemble)
    yield case
    triton.unload(case.name)


def answers(triton, case):
    with ThreadPoolExecutor(len(case.requests)) as pool:
        return list(pool.map(lambda request: request.send(triton), case.requests))


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= QUICK_SEEDS)) for seed in range(250)]
)
def test_a_sleeping_model_answers_as_an_awake_one(triton, case):
    found = obstacle(triton, case.name)
    assert (found and found.code) == case.refusal
    if found:
        print(f"refused: {found.code}")
        return
    config, awake = served_config(triton, case.name), answers(triton, case)
    put_to_sleep(triton, case.name)
    assert is_asleep(triton, case.name)
    if case.is_staged:
        folder = triton.repository / case.name
        shutil.copytree(folder / str(case.versions[-1]), folder / "9")
        if case.ensemble:
            (triton.repository / case.ensemble / "9").mkdir()

    assert answers(triton, case) == awake

    assert served_versions(triton, case.name) == case.versions
    right = sum("error" not in answer for answer in awake)
    if right:
        pinned = {"version_policy": {"specific": {"versions": case.versions}}}
        assert served_config(triton, case.name) == config | (pinned if case.is_staged else {})
    if case.is_staged:
        load_with(triton, case.name)
        assert 9 in served_versions(triton, case.name)
    print(f"slept: {case.backend}, {right} answers and {len(awake) - right} errors the same")
