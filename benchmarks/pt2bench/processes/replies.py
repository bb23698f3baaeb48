"""Makes one response out of those of several ranks, with the worst of each figure."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from pt2bench import protocol

NumberT = TypeVar("NumberT", int, float)
# What the other ranks say when one goes down.
ECHOES = ("Connection closed", "Connection reset", "Broken pipe", "NCCL")


def merge(by_rank: Mapping[int, protocol.Response]) -> protocol.Response:
    sources: dict[str, int] = {}
    replies = {}
    for rank in sorted(by_rank):
        sources |= by_rank[rank].sources  # A rank may import a file that no other does.
        replies[rank] = by_rank[rank].reply
    failure = _first_failure(replies)
    if failure is not None:
        return protocol.Response(failure, sources)
    return protocol.Response(_worst(list(replies.values())), sources)


def is_echo(failure: protocol.Failed) -> bool:
    return any(echo in failure.reason for echo in ECHOES)


def _first_failure(replies: Mapping[int, protocol.Message]) -> protocol.Failed | None:
    """Return the lowest rank's failure, preferring one that another rank did not cause."""
    failures = {rank: one for rank, one in replies.items() if isinstance(one, protocol.Failed)}
    if not failures:
        return None
    rank = min(failures, key=lambda rank: is_echo(failures[rank]))
    failure = failures[rank]
    if failure.status in ("unsupported", "input"):
        return failure
    return replace(failure, reason=f"rank {rank}: {failure.reason}")


def _worst(replies: Sequence[Any]) -> protocol.Message:
    first = replies[0]
    match first:
        case protocol.Recorded():
            return replace(
                first,
                bytes_moved=_largest(one.bytes_moved for one in replies),
                flops=_largest(one.flops for one in replies),
            )
        case protocol.Probed():
            return next((one for one in replies if one.disagreement), first)
        case protocol.Finding():
            return next((one for one in replies if one.problem), first)
        case protocol.Started():
            return replace(
                first,
                compile_seconds=_largest(one.compile_seconds for one in replies),
                counts=worst_counts([one.counts for one in replies]),
            )
        case protocol.TurnTaken():
            seconds = [one.step_seconds for one in replies]
            return replace(first, step_seconds=None if None in seconds else max(seconds))
        case protocol.Finished():
            return _worst_finish(replies)
    return first


def _worst_finish(replies: Sequence[protocol.Finished]) -> protocol.Finished:
    fallbacks = [cause for one in replies for cause in one.fallbacks]
    cores = [one.cores for one in replies if one.cores is not None]
    return protocol.Finished(
        figures=replies[0].figures,
        fallbacks=list(dict.fromkeys(fallbacks)),
        counts=worst_counts([one.counts for one in replies]),
        peak_bytes=_largest(one.peak_bytes for one in replies),
        cores=sum(cores) if cores else None,
    )


def worst_counts(counts: Sequence[protocol.Counts]) -> protocol.Counts:
    most_recompiled = max(counts, key=lambda one: one.recompiles)
    most_broken = max(counts, key=lambda one: one.graph_breaks)
    return protocol.Counts(
        graphs=max(one.graphs for one in counts),
        recompiles=most_recompiled.recompiles,
        recompile_reasons=most_recompiled.recompile_reasons,
        graph_breaks=most_broken.graph_breaks,
        break_reasons=most_broken.break_reasons,
    )


def _largest(values: Iterable[NumberT | None]) -> NumberT | None:
    return max((value for value in values if value is not None), default=None)
