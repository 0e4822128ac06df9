import ast
import os
from importlib import resources

import pytest

from triton_watchdog.actions.job import Served
from triton_watchdog.actions.sleep.eligibility import obstacle, slow_load
from triton_watchdog.core.observation import ServerProcess, Usage
from triton_watchdog.core.units import GIB, MIB

SMALL_SHM = Usage(0, 64 * MIB)
TENSOR = {"name": "IN", "data_type": "TYPE_FP32", "dims": [4]}
SERVED = {
    "name": "embed",
    "platform": "onnxruntime_onnx",
    "backend": "onnxruntime",
    "version_policy": {"latest": {"num_versions": 1}},
    "max_batch_size": 8,
    "input": [TENSOR, TENSOR | {"name": "MASK"}],
    "output": [TENSOR | {"name": "OUT"}],
    "optimization": {"input_pinned_memory": {"enable": True}, "output_pinned_memory": {"enable": True}},
    "dynamic_batching": {"preferred_batch_size": [8], "max_queue_delay_microseconds": 100},
    "instance_group": [{"name": "embed", "kind": "KIND_GPU", "count": 1, "gpus": [0, 1]}],
    "default_model_filename": "model.onnx",
    "parameters": {"threads": {"string_value": "1"}},
    "a_field_of_a_later_triton": 1,
}


@pytest.fixture
def folder(tmp_path):
    for name in ("embed", "backends/python", "few_backends/tensorrt"):
        (tmp_path / name).mkdir(parents=True)
    return tmp_path / "embed"


@pytest.fixture
def check(folder):
    def check(changes=None, arguments=(), visible=True, triton="2.51.0", shm=SMALL_SHM, over=None):
        arguments = (f"--backend-directory={folder.parent / 'backends'}", *arguments)
        server = ServerProcess(os.getpid(), 0, arguments, (), "explicit", True)
        return obstacle(
            SERVED | (changes or {}), over or {}, server, folder if visible else None, triton, shm
        )

    return check


def test_an_ordinary_model_may_sleep(check):
    assert check() is None
    assert check(visible=False) is None
    assert (
        check(arguments=["--model-namespacing=false", "--http-restricted-api=logging:key=inference"]) is None
    )


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"ensemble_scheduling": {}}, "ensemble"),
        ({"sequence_batching": {}}, "sequences"),
        ({"model_transaction_policy": {"decoupled": True}}, "decoupled"),
        ({"output": [TENSOR | {"data_type": "TYPE_BF16"}]}, "tensor"),
        ({"input": [TENSOR | {"is_shape_tensor": True}]}, "tensor"),
        ({"output": [TENSOR | {"label_filename": "absent.txt"}]}, "unreadable"),
        *(({"name": name}, "name") for name in ("two words", "żółw", "a;b", "cost$", "it's")),
        ({"dynamic_batching": {"priority_queue_policy": {"1": {"max_queue_size": 2}}}}, "queue"),
        ({"dynamic_batching": {"default_queue_policy": {"allow_timeout_override": True}}}, "queue"),
    ],
)
def test_models_that_would_behave_differently(check, changes, code):
    assert check(changes).code == code


@pytest.mark.parametrize(
    ("argument", "code"),
    [
        ("--model-namespacing=true", "namespacing"),
        ("--allow-http=false", "port_closed"),
        ("--http-restricted-api=health,inference:key=secret", "port_closed"),
        ("--reuse-http-port=1", "port_closed"),
        ("--grpc-restricted=model-config:key=secret", "port_closed"),
        ("--model-namesp=true", "namespacing"),
        ("--grpc-use-ssl=true", "port_closed"),
        ("--grpc-restricted-protocol=model-repository:key=secret", "port_closed"),
    ],
)
def test_servers_on_which_the_stand_in_would_not_work(check, argument, code):
    assert check(arguments=[argument]).code == code


def test_a_triton_that_is_too_old(check):
    assert check(triton="2.100.0dev") is None
    assert {check(triton=version).code for version in ("2.50.0", "2.6.0", None)} == {"old_triton"}


def test_a_server_without_the_python_backend(check, folder):
    assert (
        check(arguments=[f"--backend-directory={folder.parent / 'few_backends'}"]).code == "no_python_backend"
    )


@pytest.mark.parametrize(
    ("policy", "code"),
    [
        ({"specific": {"versions": ["1"]}}, None),
        ({"specific": {"versions": [1, 2]}}, "unpinned_ensemble"),
        ({"latest": {"num_versions": 1}}, "unpinned_ensemble"),
        ({"all": {}}, "unpinned_ensemble"),
    ],
)
def test_an_ensemble_over_it_must_name_the_versions_that_it_serves(check, policy, code):
    found = check(over={"chain": Served({"version_policy": policy}, [1])})
    assert (found and found.code) == code


def test_a_timeout_that_only_delays_a_request_is_no_obstacle(check):
    policy = {"timeout_action": "DELAY", "default_timeout_microseconds": "100", "max_queue_size": 0}
    assert check({"dynamic_batching": {"default_queue_policy": policy}}) is None


@pytest.mark.parametrize(
    ("tensor", "need"),
    [
        ({"dims": [1024, 1024]}, 128 * MIB),
        ({"dims": ["1024", "1024"], "data_type": "TYPE_BOOL"}, 32 * MIB),
        ({"dims": [-1]}, 512 * MIB),
        ({"data_type": "TYPE_STRING"}, 512 * MIB),
    ],
)
def test_a_batch_and_its_answer_must_fit_twice_into_dev_shm(check, tensor, need):
    tensors = {"input": [TENSOR | tensor], "output": [TENSOR | tensor]}
    assert check(tensors, shm=Usage(GIB - need, GIB)) is None
    assert check(tensors, shm=Usage(GIB - need + 1, GIB)).code == "shm"
    assert check(tensors, shm=Usage(GIB, None)) is None
    assert (check(tensors, shm=None) is None) == (need <= 64 * MIB)


def test_a_wake_must_fit_the_clients_patience_and_a_shutdown():
    assert slow_load(20, 30, []) is None
    assert "--max-wake-time" in slow_load(20, 10, []).fix
    assert "--exit-timeout-secs" in slow_load(40, 60, []).fix
    assert slow_load(40, 60, ["--exit-timeout-secs", "45"]) is None


def test_labels_that_cannot_be_read(check):
    assert check({"output": [TENSOR | {"label_filename": "labels.txt"}]}, visible=False).code == "unreadable"


def test_the_stand_in_has_the_syntax_of_python_3_8_and_does_not_import_the_watchdog():
    source = resources.files("triton_watchdog.actions.sleep").joinpath("stand_in_model.py").read_text()
    imports = [
        node for node in ast.parse(source, feature_version=(3, 8)).body if "Import" in type(node).__name__
    ]
    assert imports and not any("triton_watchdog" in ast.unparse(node) for node in imports)
