"""A Triton model that answers with everything that it can see of a request.

Beside the repository, `loads` lists its loads, `hold` delays them and `broken` fails them.
"""

import json
import time
from pathlib import Path

import numpy as np
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args):
        self.version = args["model_version"]
        folder = Path(__file__).parents[3]
        with (folder / "loads").open("a") as loads:
            print(self.version, file=loads)
        while (folder / "hold").exists():
            time.sleep(0.05)
        if (folder / "broken").exists():
            raise MemoryError("no room for the weights")
        # As __pycache__ does, this makes a second load a real one.
        Path(__file__).with_name("cache").write_text(str(time.time()))

    def execute(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        parameters = json.loads(request.parameters())
        if "fail" in parameters:
            code = getattr(pb_utils.TritonError, parameters["fail"])
            return pb_utils.InferenceResponse([], pb_utils.TritonError("no good", code))
        inputs = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
        seen = {
            "version": self.version,
            "parameters": parameters,
            "id": request.request_id(),
            "sequence": [request.correlation_id(), request.flags()],
            "inputs": {name: [array.shape, str(array.dtype)] for name, array in inputs.items()},
            "outputs": sorted(request.requested_output_names()),
        }
        rows = len(inputs["IN"])
        outputs = {
            "OUT": inputs.pop("IN") * int(self.version),
            "SEEN": np.full((rows, 1), json.dumps(seen, sort_keys=True).encode(), object),
            **{f"{name}_OUT": array for name, array in inputs.items()},
        }
        return pb_utils.InferenceResponse([pb_utils.Tensor(name, array) for name, array in outputs.items()])
