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
    """Everything compiled in this process since it was made."""

    def __init__(self) -> None:
        self._breaks: dict[str, str] = {}
        self.broken_classes: set[str] = set()
        torch_private.start_counting_compiles()
        torch_private.watch_graph_breaks(self._note_break)

    def _note_break(self, site: str, reason: str) -> None:
        self._breaks.setdefault(site, _headline(reason))
        self.broken_classes.update(filter(None, [torch_private.module_being_traced()]))

    def counts(self) -> dict[str, Any]:
        # The attempt that hits the limit has a reason too, but compiles nothing.
        reasons = [
            f"{attempt.frame}: {_failed_guard(attempt.recompile_reason)}"
            for attempt in torch_private.compile_attempts()
            if attempt.recompile_reason and not attempt.failure
        ]
        return {
            "graphs": torch_private.graph_count(),
            "recompiles": len(reasons),
            "recompile_reasons": reasons,
            "graph_breaks": len(self._breaks),
            "break_reasons": [f"{site}: {reason}" for site, reason in self._breaks.items()],
        }

    def seconds(self, skipping: int = 0) -> float | None:
        attempts = torch_private.compile_attempts()[skipping:]
        return covered((a.start_s, a.end_s) for a in attempts) if attempts else None

    def fallbacks(self) -> list[str]:
        """Why whole functions, and not just the call at a break, were left uncompiled."""
        causes = [
            f"{site} calls a function under {DISABLED}"
            for site, reason in self._breaks.items()
            if DISABLED in reason
        ]
        for attempt in torch_private.compile_attempts():
            if attempt.failure and LIMIT_HIT in attempt.failure:
                in_all = "accumulated_recompile_limit" in attempt.failure
                limit = f"{'accumulated ' * in_all}recompile limit"
                causes.append(
                    f"{attempt.frame} hit the {limit} of {torch_private.recompile_limit(in_all)}"
                )
            elif attempt.failure:
                causes.append(f"{attempt.frame} was not compiled: {_headline(attempt.failure)}")
        return list(dict.fromkeys(causes))


def _headline(reason: str) -> str:
    """The line that names the cause, which stands just above Dynamo's explanation."""
    lines = [line.strip() for line in reason.splitlines() if line.strip()] or [""]
    for above, line in itertools.pairwise(lines):
        if line.startswith("Explanation:"):
            return shortened(above, 200)
    return shortened(lines[0], 200)


def _failed_guard(reason: str) -> str:
    guard = re.sub(r"^\S*\d+/\d+: ", "", reason.strip().splitlines()[0])
    return shortened(guard.partition(". Guard failed on a parameter")[0], 300)
