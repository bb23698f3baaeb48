"""Counts what the compiler did, and notices code that it left to run eagerly."""

import itertools
import re
import sys
from collections import Counter
from collections.abc import Iterable
from types import FrameType
from typing import Any

from pt2bench.environment import torch_private
from pt2bench.errors import shortened
from pt2bench.scenario import Step

LIMIT_HIT = "recompile limit exceeded"
DISABLED = "torch.compiler.disable"


class CompileLog:
    """Everything compiled in this process since it was made."""

    def __init__(self) -> None:
        self._breaks: dict[str, str] = {}
        torch_private.start_counting_compiles()
        torch_private.watch_graph_breaks(self._note_break)

    def _note_break(self, site: str, reason: str) -> None:
        self._breaks.setdefault(site, _headline(reason))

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
                limit = torch_private.recompile_limit()
                causes.append(f"{attempt.frame} hit the recompile limit of {limit}")
            elif attempt.failure:
                causes.append(f"{attempt.frame} was not compiled: {_headline(attempt.failure)}")
        return list(dict.fromkeys(causes))


def covered(spans: Iterable[tuple[float, float]]) -> float:
    """The length of the union of time spans; compile phases nest, so a sum would count twice."""
    total, reached = 0.0, float("-inf")
    for start, end in sorted(spans):
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total


class Watcher:
    """Notes what runs during some steps.

    Dynamo runs a rewritten copy of a function, so the original runs only on a fallback.
    """

    def __init__(self) -> None:
        self.modules = {id(module): module for module in torch_private.compiled_modules()}
        self._forwards = {id(getattr(m.forward, "__code__", None)) for m in self.modules.values()}
        self._rewritten = torch_private.rewritten_code_ids()
        self._eager: set[int] = set()
        self._ran_compiled: list[bool] = []
        torch_private.hide_from_dynamo(self._on_event.__code__)

    def watching(self, step: Step) -> Step:
        def watched(batch: Any) -> Any:
            self._ran_compiled.append(False)
            sys.setprofile(self._on_event)
            try:
                return step(batch)
            finally:
                sys.setprofile(None)

        return watched

    def _on_event(self, frame: FrameType, event: str, _: Any) -> None:
        if event == "call" and id(frame.f_code) in self._rewritten:
            self._ran_compiled[-1] = True
        elif event == "call" and id(frame.f_code) in self._forwards:
            first = frame.f_locals.get(frame.f_code.co_varnames[0])
            self._eager.add(id(first[0] if isinstance(first, tuple) and first else first))

    def fallbacks(self, promises_compile: bool) -> list[str]:
        classes = {key: type(module).__name__ for key, module in self.modules.items()}
        total, eager = Counter(classes.values()), Counter(map(classes.get, self._eager))
        causes = [
            f"{eager[kind]} of {n} {kind}s ran eagerly" for kind, n in total.items() if eager[kind]
        ]
        if promises_compile or self.modules:
            if not torch_private.graph_count():
                causes.append("no graph was compiled")
            elif missed := self._ran_compiled.count(False):
                causes.append(f"{missed} of {len(self._ran_compiled)} batches ran no compiled code")
        return causes

    def figures(self) -> dict[str, int]:
        eager = len(self._eager & self.modules.keys())
        return (
            {"compiled_modules": len(self.modules), "eager_modules": eager} if self.modules else {}
        )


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
