"""What a row or a provider asks for, as the Engine API puts it."""

import os
from typing import Any

from hud.eval.common.circumstances import circumstances
from hud.eval.common.errors import UnsupportedConfigError
from hud.protocol.runtime_config import RuntimeResources


def host_config(resources: RuntimeResources | None) -> dict[str, Any]:
    host: dict[str, Any] = {}
    if resources is None:
        return host
    if resources.cpu:
        host["NanoCpus"] = round(resources.cpu * 1e9)
    if resources.memory_mb:
        # Docker would allow as much again in swap, so that the limit would differ from host to host.
        host["Memory"] = host["MemorySwap"] = resources.memory_mb << 20
    if resources.storage_mb:
        host["StorageOpt"] = {"size": f"{resources.storage_mb}M"}
    if resources.gpu and "gpu" in circumstances().reserved:
        # Ray has chosen the machine and the devices, where Docker would give every container the first.
        devices = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
        host["DeviceRequests"] = [{"Driver": "", "DeviceIDs": devices, "Capabilities": [["gpu"]]}]
    elif resources.gpu:
        if resources.gpu.type:
            raise UnsupportedConfigError(
                "Docker can't honour resources.gpu.type, since it gives whichever GPUs its machine has; "
                "leave it out, or choose devices with run_args=['--gpus', 'device=0']"
            )
        host["DeviceRequests"] = [{"Driver": "", "Count": resources.gpu.count, "Capabilities": [["gpu"]]}]
    return host
