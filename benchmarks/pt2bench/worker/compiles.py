"""Counts what the compiler did, and what it gave up on."""

import itertools
import re
from typing import Any

from pt2bench.environment import torch_private
from pt2bench.environment.spans import covered
from pt2bench.errors import shortened

LIMIT_HIT = "recompile limit exceeded"
DISABLED = "torch.compiler.disable"


class CompileLog:
    """A record of everything that this process compiles from now on."""

    def __init__(self) -> None:
        self._breaks: dict[str, str] = {}
        self.broken_classes: set[str] = set()
        """The classes of the modules in which a graph broke."""
        torch_private.start_counting_compiles()
        torch_private.watch_graph_breaks(self._note_break)

    def _note_break(self, site: str, reason: str) -> None:
        self._breaks.setdefault(site, _headline(reason))
        class_name = torch_private.module_being_traced()
        if class_name:
            self.broken_classes.add(class_name)

    def counts(self) -> dict[str, Any]:
        """Return the row's counts of graphs, recompiles and graph breaks, with their reasons."""
        reasons = []
        for attempt in torch_private.compile_attempts():
            # The attempt that hits the limit has a reason too, but compiles nothing.
            if attempt.recompile_reason and not attempt.failure:
                reasons.append(f"{attempt.frame}: {_failed_guard(attempt.recompile_reason)}")
        return {
            "graphs": torch_private.graph_count(),
            "recompiles": len(reasons),
            "recompile_reasons": reasons,
            "graph_breaks": len(self._breaks),
            "break_reasons": [f"{site}: {reason}" for site, reason in self._breaks.items()],
        }

    def seconds(self, skipping: int = 0) -> float | None:
        """Return the time spent compiling, without the first `skipping` attempts."""
        attempts = torch_private.compile_attempts()[skipping:]
        if not attempts:
            return None
        return covered((attempt.start_s, attempt.end_s) for attempt in attempts)

    def fallbacks(self) -> list[str]:
        """Say why whole functions, and not just the call at a break, were left uncompiled."""
        causes = []
        for site, reason in self._breaks.items():
            if DISABLED in reason:
                causes.append(f"{site} calls a function under {DISABLED}")
        for attempt in torch_private.compile_attempts():
            if attempt.failure:
                causes.append(f"{attempt.frame} {_describe_failure(attempt.failure)}")
        return list(dict.fromkeys(causes))


def _describe_failure(failure: str) -> str:
    if LIMIT_HIT not in failure:
        return f"was not compiled: {_headline(failure)}"
    if "accumulated_recompile_limit" in failure:
        limit = torch_private.recompile_limit(accumulated=True)
        return f"hit the accumulated recompile limit of {limit}"
    return f"hit the recompile limit of {torch_private.recompile_limit()}"


def _headline(reason: str) -> str:
    """Return the line that names the cause, which stands just above Dynamo's explanation."""
    lines = [line.strip() for line in reason.splitlines() if line.strip()]
    if not lines:
        return ""
    for above, line in itertools.pairwise(lines):
        if line.startswith("Explanation:"):
            return shortened(above, 200)
    return shortened(lines[0], 200)


def _failed_guard(reason: str) -> str:
    """Return the guard that a recompile's reason names, without its compile id and any advice."""
    first_line = reason.strip().splitlines()[0]
    guard = re.sub(r"^\S*\d+/\d+: ", "", first_line)
    guard = guard.partition(". Guard failed on a parameter")[0]
    return shortened(guard, 300)
