"""What this machine is, and the key under which its runs are stored."""

import contextlib
import hashlib
import json
import os
import platform
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil


def describe_hardware(gpu: str | None) -> dict[str, Any]:
    cpu = platform.processor() or platform.machine()
    cpu_id = None
    with contextlib.suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        facts = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
        cpu = facts.get("model name", cpu)
        # Virtual machines often give different generations of CPU one name.
        keys = ("cpu family", "model", "CPU implementer", "CPU part")
        cpu_id = "-".join(facts[key] for key in keys if key in facts)
    return {
        "cpu": cpu,
        "cpu_id": cpu_id,
        "architecture": platform.machine(),
        "cpus": os.cpu_count(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
        "gpu": gpu,
    }


def hardware_key(hardware: Mapping[str, Any]) -> str:
    # Not the memory, which drifts with the kernel's own reservations.
    identity = {key: value for key, value in hardware.items() if key != "memory_gib"}
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:6]
    words = re.findall(
        r"[a-z0-9]+", re.sub(r"\(.*?\)", "", hardware["gpu"] or hardware["cpu"]).lower()
    )
    return "-".join([*words[:4], f"{hardware['cpus']}cpu", digest])
