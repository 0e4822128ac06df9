"""A load command for `soak`: python -m tests.support.load URL GRPC_ADDRESS SECONDS MODEL=RATE[:grpc]..."""

import sys
import time
from types import SimpleNamespace

from tests.support.traffic import Traffic


def load_command(triton, seconds, **rates):
    """Run it in the root of the checkout."""
    streams = [name for name, model in triton.models.items() if model.responses is not None]
    loads = [f"{model}={rate}{':grpc' * (model in streams)}" for model, rate in rates.items()]
    return [sys.executable, "-m", __name__, triton.url, triton.grpc_address, str(seconds), *loads]


def main(url, grpc_address, seconds, *loads):
    rates = dict(load.split("=") for load in loads)
    streams = [model for model, rate in rates.items() if rate.endswith(":grpc")]
    triton = SimpleNamespace(url=url, grpc_address=grpc_address, models={})
    rates = {model: float(rate.removesuffix(":grpc")) for model, rate in rates.items()}
    with Traffic(triton, rates, grpc=streams) as traffic:
        time.sleep(float(seconds))
    print(f"sent {traffic.succeeded.total()} requests")
    return traffic.last_error


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
