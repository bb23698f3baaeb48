"""What a run was made on. It holds no host name, user name or absolute path."""

import contextlib
import hashlib
import json
import os
import platform
import re
from collections.abc import Mapping
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import psutil

from pt2bench import git
from pt2bench.measure.plan import Request
from pt2bench.results.rows import scrubbed
from pt2bench.results.store import SCHEMA_VERSION

TIMERS = {"cpu": "perf_counter", "cuda": "cuda-events"}


def make_manifest(request: Request, stack: Mapping[str, Any], results: Path) -> dict[str, Any]:
    hardware = describe_hardware(stack["gpu"])
    return {
        "schema_version": SCHEMA_VERSION,
        "created": datetime.now(UTC).isoformat(timespec="microseconds"),
        "commit": git.commit_of("HEAD"),
        "dirty": git.is_dirty(results),
        "versions": stack["versions"],
        "hardware": hardware,
        "hardware_key": hardware_key(hardware),
        "device": request.device,
        "threads": request.thread_count,
        "timer": TIMERS[request.device],
        "preset": request.preset,
        "request": stored_request(request),
    }


def stored_request(request: Request) -> dict[str, Any]:
    return scrubbed(json.loads(json.dumps(asdict(request), default=str)))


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
