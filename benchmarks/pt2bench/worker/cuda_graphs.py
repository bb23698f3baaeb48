"""Finds out whether a step that asks for CUDA graphs gets them."""

from collections.abc import Sequence

from pt2bench.environment import torch_private
from pt2bench.environment.devices import this_device
from pt2bench.errors import shortened

# A shape runs once without a graph and is then recorded, so only its third call is a plain replay.
PASSES_TO_REPLAY = 3


def are_asked_for() -> bool:
    """Return whether any `torch.compile` in this process asks for CUDA graphs."""
    for settings in torch_private.inductor_settings():
        # `max-autotune` asks only where they exist. For `reduce-overhead` they are the whole point.
        is_moot = settings["max_autotune"] and not this_device().has_graphs
        if settings["triton.cudagraphs"] and not is_moot:
            return True
    return False


class Skips:
    """A record of Inductor's reasons for skipping CUDA graphs from now on."""

    def __init__(self) -> None:
        self._messages: list[str] = []
        torch_private.watch_cuda_graph_skips(self._messages.append)

    def fallbacks(self, replayed: Sequence[bool]) -> list[str]:
        """Say how CUDA graphs went unused, given whether each watched step replayed one."""
        if not are_asked_for():
            return []
        if not this_device().has_graphs:
            return ["it asks for CUDA graphs, which need --device cuda"]
        causes = []
        missed = replayed.count(False)
        if missed:
            causes.append(f"{missed} of {len(replayed)} batches replayed no CUDA graph")
        skipped = torch_private.cuda_graph_skips()
        if skipped:
            causes.append(f"CUDA graphs were skipped {skipped} time(s)")
        if causes:
            messages = [shortened(message, 200) for message in self._messages]
            causes.extend(dict.fromkeys(messages))
        return causes
