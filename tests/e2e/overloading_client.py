"""Sends 6.5 requests of 256 KiB a second and waits for none, then stays idle. usage: ADDRESS MODEL SECONDS"""

import asyncio
import sys

import numpy as np
from tritonclient.grpc import aio

address, model, seconds = sys.argv[1:]


async def send(client):
    tensor = aio.InferInput("IN", [1, 65536], "FP32").set_data_from_numpy(np.ones((1, 65536), np.float32))
    await client.infer(model, [tensor])


async def main():
    client = aio.InferenceServerClient(address)
    await asyncio.sleep(10)
    async with asyncio.TaskGroup() as requests:
        for _ in range(int(6.5 * float(seconds))):
            requests.create_task(send(client))
            await asyncio.sleep(1 / 6.5)
    print("drained", flush=True)
    await asyncio.sleep(3600)


asyncio.run(main())
