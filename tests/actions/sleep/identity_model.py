"""A Triton model that gives each `INn` back as `OUTn`, and as `SEEN` all else that it knows."""

import json
import time

import numpy as np
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args):
        self.config, self.version = json.loads(args["model_config"]), args["model_version"]

    def execute(self, requests):
        time.sleep(float(self.config["parameters"]["seconds"]["string_value"]))
        return [self.answer(request) for request in requests]

    def answer(self, request):
        parameters = json.loads(request.parameters())
        if "fail" in parameters:
            code = getattr(pb_utils.TritonError, parameters["fail"])
            return pb_utils.InferenceResponse([], pb_utils.TritonError("no good", code))
        outputs = {tensor.name().replace("IN", "OUT"): tensor.as_numpy() for tensor in request.inputs()}
        shapes = {name: array.shape for name, array in outputs.items()}
        seen = [self.version, self.config["parameters"], parameters, request.request_id(), shapes]
        shape = (len(outputs["OUT0"]), 1) if self.config["max_batch_size"] else (1,)
        outputs["SEEN"] = np.full(shape, json.dumps(seen, sort_keys=True).encode(), object)
        return pb_utils.InferenceResponse([pb_utils.Tensor(name, array) for name, array in outputs.items()])
