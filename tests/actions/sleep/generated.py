"""A model and its traffic, made from a seed."""

import queue
import random
import shutil
import time
from contextlib import closing
from pathlib import Path

import numpy as np
from google.protobuf import json_format, text_format
from tritonclient import grpc, http
from tritonclient.utils import InferenceServerException, triton_to_np_dtype

from triton_watchdog.triton.repository import model_config_class

DATATYPES = ["BOOL", "UINT8", "UINT16", "INT8", "INT32", "INT64", "FP16", "FP32", "FP64", "BYTES"]
PATIENCE = 120


class Case:
    """`refusal` is the code of the one trait that must keep it awake, if it has one."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.backend = rng.choice(["python", "onnxruntime"])
        self.name = rng.choice(["m", "m-1.5", "a_b", "v=2,x+y", "team@m:"]) + str(seed)
        self.batch = rng.choice([0, 1, 4, 16])
        self.versions = rng.choice([[1], [1], [3], [1, 2]])
        self.tensors = [self._tensor(place) for place in range(rng.randint(1, 3))]
        self.ensemble = f"over{seed}" if rng.random() < 0.3 else None
        self.is_overridden, self.is_staged = rng.random() < 0.25, rng.random() < 0.3
        self.config = self._config()
        self.refusal = self._spoil() if rng.random() < 0.15 else None
        self.requests = [Request(self) for _ in range(rng.choice([1, 5, 12, 30]))]

    def write(self, repository):
        folder = repository / self.name
        for version in self.versions:
            (folder / str(version)).mkdir(parents=True)
            if self.backend == "python":
                shutil.copy(Path(__file__).with_name("identity_model.py"), folder / f"{version}/model.py")
            else:
                self._write_onnx(folder / f"{version}/model.onnx")
        (folder / "labels.txt").write_text("ant\nbee\ncat\n")
        _write_config(folder, self.config)
        if self.ensemble:
            (repository / self.ensemble / "1").mkdir(parents=True)
            _write_config(repository / self.ensemble, self._ensemble_config())

    def _tensor(self, place):
        rng = self.rng
        datatype, dims = rng.choice(DATATYPES), rng.choice([[4], [-1], [2, 3], [-1, 2], [-1, -1]])
        tensor = {"data_type": "TYPE_" + datatype.replace("BYTES", "STRING"), "dims": dims}
        if dims == [4] and rng.random() < 0.5:
            tensor["reshape"] = {"shape": [2, 2]}
        is_optional = bool(place) and self.backend == "python" and rng.random() < 0.4
        return datatype, tensor, is_optional

    def _config(self):
        rng, inputs, outputs = self.rng, [], []
        for place, (_, tensor, is_optional) in enumerate(self.tensors):
            inputs.append({"name": f"IN{place}", "optional": is_optional, **tensor})
            outputs.append(
                {"name": f"OUT{place}", "label_filename": rng.choice(["", "labels.txt"]), **tensor}
            )
        parameters = {"intra_op_thread_count": "1", "seconds": rng.choice(["0", "0.02"])}
        if self.backend == "python":
            outputs.append({"name": "SEEN", "data_type": "TYPE_STRING", "dims": [1]})
            parameters["FORCE_CPU_ONLY_INPUT_TENSORS"] = rng.choice(["yes", "no"])
        config = {
            "backend": self.backend,
            "max_batch_size": self.batch,
            "input": inputs,
            "output": outputs,
            "version_policy": rng.choice([{"all": {}}, {"latest": {"num_versions": len(self.versions)}}]),
            "instance_group": [{"kind": "KIND_CPU", "count": rng.choice([1, 1, 2])}],
            "parameters": {key: {"string_value": value} for key, value in parameters.items()},
        }
        if self.batch and rng.random() < 0.7:
            config["dynamic_batching"] = rng.choice(
                [
                    {},
                    {"max_queue_delay_microseconds": 20_000, "preferred_batch_size": [self.batch]},
                    {"preserve_ordering": True},
                    {"priority_levels": 2, "default_priority_level": 2},
                    {
                        "default_queue_policy": {
                            "timeout_action": "DELAY",
                            "default_timeout_microseconds": 1000,
                        }
                    },
                ]
            )
        return config

    def _spoil(self):
        self.ensemble, rng = None, self.rng
        if self.backend != "python" and rng.random() < 0.5:
            self.name += rng.choice(["(v2)", "&co", "$x"])
            return "name"
        if self.batch:
            limit = rng.choice([{"max_queue_size": 4}, {"default_timeout_microseconds": 50_000}])
            self.config["dynamic_batching"] = {"default_queue_policy": limit}
            return "queue"
        self.config["sequence_batching"] = {}
        return "sequences"

    def _ensemble_config(self):
        inputs, outputs = (
            [{key: one[key] for key in ("name", "data_type", "dims")} for one in self.config[side]]
            for side in ("input", "output")
        )
        step = {
            "model_name": self.name,
            "model_version": -1,
            "input_map": {one["name"]: one["name"] for one in inputs},
            "output_map": {one["name"]: one["name"] for one in outputs},
        }
        return {
            "platform": "ensemble",
            "version_policy": {"specific": {"versions": [1]}},
            "max_batch_size": self.batch,
            "input": inputs,
            "output": outputs,
            "ensemble_scheduling": {"step": [step]},
        }

    def _write_onnx(self, path):
        import onnx
        from onnx import helper

        nodes, sides = [], {"IN": [], "OUT": []}
        for place, (datatype, tensor, _) in enumerate(self.tensors):
            kind = helper.np_dtype_to_tensor_dtype(np.dtype(triton_to_np_dtype(datatype)))
            dims = [-1] * bool(self.batch) + tensor.get("reshape", {}).get("shape", tensor["dims"])
            nodes.append(helper.make_node("Identity", [f"IN{place}"], [f"OUT{place}"]))
            for side, values in sides.items():
                shape = [None if size < 0 else size for size in dims]
                values.append(helper.make_tensor_value_info(f"{side}{place}", kind, shape))
        graph = helper.make_graph(nodes, "identity", *sides.values())
        onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)]), path)


class Request:
    """Some are wrong, or ask the model to fail: errors must be the same too."""

    def __init__(self, case):
        rng = case.rng
        self.delay = rng.choice([0, 0, rng.random() * 0.3])
        self.protocol = rng.choice(["http", "grpc", "stream"])
        self.model = rng.choice([case.name, case.ensemble or case.name])
        version = rng.choice(["", *case.versions]) if self.model == case.name else ""
        parameters = rng.choice([{}, {}, {"word": "naïve", "count": 2**40, "on": True, "heat": 0.7}])
        if rng.random() < 0.1:
            parameters = {"fail": rng.choice(["INVALID_ARG", "UNAVAILABLE", "NOT_FOUND", "INTERNAL"])}
        self.options = {"model_version": str(version), "request_id": rng.choice(["", "r-1"])}
        self.options |= {"parameters": parameters, "priority": rng.choice([0, 1])}
        rows = [rng.randint(1, case.batch + (rng.random() < 0.1))] if case.batch else []
        self.inputs = {}
        for place, (datatype, tensor, is_optional) in enumerate(case.tensors):
            if not (is_optional and self.model == case.name and rng.random() < 0.5):
                shape = rows + [rng.choice([1, 3, 40]) if size < 0 else size for size in tensor["dims"]]
                self.inputs[f"IN{place}"] = datatype, _values(rng, datatype, shape)
        self.classes = 2 if case.tensors[0][0] in ("FP32", "INT32") and rng.random() < 0.4 else 0
        self.is_for_one_output = bool(self.classes) or rng.random() < 0.3

    def send(self, triton):
        time.sleep(self.delay)
        protocol = http if self.protocol == "http" else grpc
        inputs = [
            protocol.InferInput(name, array.shape, datatype).set_data_from_numpy(array)
            for name, (datatype, array) in self.inputs.items()
        ]
        outputs = [protocol.InferRequestedOutput("OUT0", class_count=self.classes)]
        options = self.options | {"outputs": outputs if self.is_for_one_output else None}
        try:
            result = getattr(self, f"_over_{self.protocol}")(triton, inputs, options)
        except InferenceServerException as error:
            return {"status": error.status(), "error": error.message()}
        answer = result.get_response() if protocol is http else result.get_response(as_json=True)
        answer.pop("raw_output_contents", None)
        tensors = {one["name"]: (one, result.as_numpy(one["name"]).tolist()) for one in answer["outputs"]}
        return answer | {"outputs": tensors}

    def _over_http(self, triton, inputs, options):
        address = triton.url.removeprefix("http://")
        with closing(http.InferenceServerClient(address, network_timeout=PATIENCE)) as client:
            return client.infer(self.model, inputs, **options)

    def _over_grpc(self, triton, inputs, options):
        with grpc.InferenceServerClient(triton.grpc_address) as client:
            return client.infer(self.model, inputs, client_timeout=PATIENCE, **options)

    def _over_stream(self, triton, inputs, options):
        answers = queue.SimpleQueue()
        with grpc.InferenceServerClient(triton.grpc_address) as client:
            client.start_stream(lambda result, error: answers.put((result, error)), stream_timeout=PATIENCE)
            client.async_stream_infer(self.model, inputs, **options)
            result, error = answers.get(timeout=PATIENCE)
        if error:
            raise error
        return result


def _values(rng, datatype, shape):
    numbers = np.random.default_rng(rng.getrandbits(32)).integers(0, 100, shape)
    if datatype == "BYTES":
        return np.array(["", "word", "żółw"], object)[numbers % 3]
    return (numbers % 2 if datatype == "BOOL" else numbers).astype(triton_to_np_dtype(datatype))


def _write_config(folder, config):
    message = json_format.ParseDict(config, model_config_class()())
    (folder / "config.pbtxt").write_text(text_format.MessageToString(message))
