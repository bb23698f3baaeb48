"""Whether a step that asks for CUDA graphs gets them."""

from collections.abc import Sequence

from pt2bench.environment import torch_private
from pt2bench.environment.devices import this_device
from pt2bench.errors import shortened

# A shape runs once without a graph and is then recorded, so only its third call is a plain replay.
PASSES_TO_REPLAY = 3


def are_asked_for() -> bool:
    """`max-autotune` asks only where they exist; for `reduce-overhead` they are the whole point."""
    return any(
        own["triton.cudagraphs"] and (this_device().has_graphs or not own["max_autotune"])
        for own in torch_private.inductor_settings()
    )


class Skips:
    def __init__(self) -> None:
        self._messages: list[str] = []
        torch_private.watch_cuda_graph_skips(self._messages.append)

    def fallbacks(self, replayed: Sequence[bool]) -> list[str]:
        """`replayed` has an entry for each watched step."""
        if not are_asked_for():
            return []
        if not this_device().has_graphs:
            return ["it asks for CUDA graphs, which need --device cuda"]
        causes = []
        if missed := replayed.count(False):
            causes.append(f"{missed} of {len(replayed)} batches replayed no CUDA graph")
        if skipped := torch_private.cuda_graph_skips():
            causes.append(f"CUDA graphs were skipped {skipped} time(s)")
        return causes and [*causes, *dict.fromkeys(shortened(one, 200) for one in self._messages)]
