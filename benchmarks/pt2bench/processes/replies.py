"""Makes one reply out of those of several ranks: the worst of each figure."""

from collections.abc import Mapping
from operator import itemgetter

from pt2bench.processes.wire import Message

WORST_IS_LARGEST = ("compile_s", "peak_bytes", "bytes_moved")
# What the other ranks say when one goes down.
ECHOES = ("Connection closed", "Connection reset", "Broken pipe", "NCCL")


def merge(by_rank: Mapping[int, Message]) -> Message:
    replies = [by_rank[rank] for rank in sorted(by_rank)]
    # A rank may import a file that no other does.
    sources = {
        file: digest for reply in replies for file, digest in reply.get("sources", {}).items()
    }
    failed = [rank for rank in sorted(by_rank) if "failure" in by_rank[rank]]
    if failed:
        rank = min(failed, key=lambda rank: is_echo(by_rank[rank]))
        blame = f"rank {rank}: " * (by_rank[rank]["failure"] not in ("unsupported", "input"))
        return by_rank[rank] | {"reason": blame + by_rank[rank]["reason"], "sources": sources}
    merged = dict(replies[0])
    if sources:
        merged["sources"] = sources
    for key in merged.keys() & WORST_IS_LARGEST:
        merged[key] = max((r[key] for r in replies if r[key] is not None), default=None)
    if "cores" in merged:
        merged["cores"] = sum(reply["cores"] for reply in replies)
    if "seconds" in merged:
        seconds = [reply["seconds"] for reply in replies]
        merged["seconds"] = None if None in seconds else max(seconds)
    if "sign" in merged:
        merged["sign"] = next((reply["sign"] for reply in replies if reply["sign"]), None)
    if "fallbacks" in merged:
        merged["fallbacks"] = list(
            dict.fromkeys(c for reply in replies for c in reply["fallbacks"])
        )
    if "counts" in merged:
        counts = [reply["counts"] for reply in replies]
        merged["counts"] = {"graphs": max(count["graphs"] for count in counts)}
        for number, reasons in (
            ("recompiles", "recompile_reasons"),
            ("graph_breaks", "break_reasons"),
        ):
            worst = max(counts, key=itemgetter(number))
            merged["counts"] |= {number: worst[number], reasons: worst[reasons]}
    return merged


def is_echo(reply: Message) -> bool:
    return any(echo in reply.get("reason", "") for echo in ECHOES)
