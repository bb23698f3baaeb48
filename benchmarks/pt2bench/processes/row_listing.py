"""Lists the rows that a scenario has on a side. It is also the script that runs on that side."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pt2bench import cases
from pt2bench.errors import InputError
from pt2bench.registry import load_scenario


@dataclass(frozen=True)
class Listing:
    scenario: str
    version: int
    fields: list[str]
    variants: dict[str, list[str]]
    """By the name of the case."""

    def has(self, case: str, variant: str) -> bool:
        return variant in self.variants.get(case, ())


def list_rows(source: str, preset: str, flags: Mapping[str, Any]) -> Listing:
    """Flags for fields that the scenario lacks are left out."""
    scenario = load_scenario(source)
    variants = {
        named.name: [one.name for one in scenario.variants.values() if one.only_if(named.case)]
        for named in cases.expand(scenario, preset, flags)
    }
    return Listing(scenario.name, scenario.version, list(cases.parameters(scenario)), variants)


def list_rows_elsewhere(
    python: str,
    arguments: Mapping[str, Any],
    cwd: Path,
    environment: Mapping[str, str],
    timeout: float,
) -> Listing:
    """Call `list_rows` in a new process with a side's interpreter, folder and variables."""
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder) / "listing.json"
        try:
            done = subprocess.run(
                [python, "-P", "-m", __name__, json.dumps(arguments), str(answer)],
                cwd=cwd,
                env=os.environ | dict(environment),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=timeout,
            )
        except subprocess.TimeoutExpired:
            raise InputError(f"not finished after {timeout:g} s; see --timeout") from None
        if not answer.exists():
            last_line = done.stderr.strip().rpartition("\n")[2]
            raise InputError(last_line or f"it exited with status {done.returncode}")
        return Listing(**json.loads(answer.read_bytes()))


if __name__ == "__main__":
    listing = list_rows(**json.loads(sys.argv[1]))
    Path(sys.argv[2]).write_text(json.dumps(vars(listing)))
