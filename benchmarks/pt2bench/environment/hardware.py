"""Describes this machine, and makes the key under which its runs are stored."""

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
        facts = _read_cpuinfo()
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


def _read_cpuinfo() -> dict[str, str]:
    facts = {}
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        key, _, value = line.partition(":")
        facts[key.strip()] = value.strip()
    return facts


def hardware_key(hardware: Mapping[str, Any]) -> str:
    """Return a name for the hardware: a few words of its model, its CPU count and a digest."""
    # The memory is left out, because it drifts with the kernel's own reservations.
    identity = {key: value for key, value in hardware.items() if key != "memory_gib"}
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:6]
    model = hardware["gpu"] or hardware["cpu"]
    model = re.sub(r"\(.*?\)", "", model)  # Drop marks such as "(R)".
    words = re.findall(r"[a-z0-9]+", model.lower())
    return "-".join([*words[:4], f"{hardware['cpus']}cpu", digest])
