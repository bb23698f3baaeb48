"""What a run was made on. It holds no host name, user name or absolute path."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pt2bench.environment import git
from pt2bench.environment.hardware import describe_hardware, hardware_key
from pt2bench.results.rows import scrubbed
from pt2bench.results.store import SCHEMA_VERSION

TIMERS = {"cpu": "perf_counter", "cuda": "cuda-events"}


def make_manifest(request: Any, stack: Mapping[str, Any], results: Path) -> dict[str, Any]:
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


def stored_request(request: Any) -> dict[str, Any]:
    return scrubbed(json.loads(json.dumps(asdict(request), default=str)))
