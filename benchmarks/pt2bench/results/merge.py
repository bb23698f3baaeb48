"""Joins the runs of `--shard 1/N` to `N/N` into one."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

from pt2bench.errors import InputError
from pt2bench.results.samples import read_samples
from pt2bench.results.store import SAMPLES, Run, RunWriter

MUST_BE_EQUAL = ("commit", "versions", "hardware_key", "device", "threads", "timer")


def merge_shards(shards: Sequence[Run], results: Path, render: Callable[[Run], str]) -> Run:
    _require_all_shards_of_one_run(shards)
    shards = sorted(shards, key=lambda run: run.manifest.request["shard"])
    sources = _joined_sources(shards)
    first = shards[0].manifest
    all_samples = [read_samples(run.folder / SAMPLES) for run in shards]
    writer = RunWriter(results, render)
    writer.begin(
        dataclasses.replace(
            first,
            created=max(run.manifest.created for run in shards),
            dirty=any(run.manifest.dirty for run in shards),
            sources=sources,
            request=first.request | {"shard": None},
            merged_from=[run.id for run in shards],
        )
    )
    wall_s: dict[str, float] = {}
    for run, samples in zip(shards, all_samples, strict=True):
        writer.append(run.rows, samples)
        for activity, seconds in (run.wall_s or {}).items():
            wall_s[activity] = wall_s.get(activity, 0) + seconds
    return writer.finish(wall_s)


def _joined_sources(shards: Sequence[Run]) -> dict[str, str]:
    """Join the shards' lists of source files. They may differ, but not in a file's version."""
    digests: dict[str, str] = {}
    first_seen_in: dict[str, str] = {}
    for run in shards:
        if run.manifest.sources is None:
            raise InputError(
                f"shard {run.id} cannot be merged: an earlier pt2bench made it and did not record "
                "which code ran. Its rows are kept; run the shards again"
            )
        for name, digest in run.manifest.sources.items():
            other = first_seen_in.setdefault(name, run.id)
            if digests.setdefault(name, digest) != digest:
                raise InputError(f"shards {other} and {run.id} ran different versions of {name}")
    return dict(sorted(digests.items()))


def _require_all_shards_of_one_run(shards: Sequence[Run]) -> None:
    if not shards:
        raise InputError("no run to merge was made with --shard")
    first = shards[0]
    expected = _common_facts(first)
    for run in shards:
        if run.wall_s is None:
            raise InputError(f"shard {run.id} did not finish; `bench run --resume` finishes it")
        different = [key for key, value in _common_facts(run).items() if value != expected[key]]
        if different:
            raise InputError(f"shards {first.id} and {run.id} differ in {', '.join(different)}")

    numbers = sorted(run.manifest.request["shard"][0] for run in shards)
    _, total = first.manifest.request["shard"]
    if numbers != list(range(1, total + 1)):
        raise InputError(f"expected shards 1 to {total}, once each; got {numbers}")


def _common_facts(shard: Run) -> dict[str, object]:
    """Return what all shards of one run have in common."""
    facts = {key: getattr(shard.manifest, key) for key in MUST_BE_EQUAL}
    _, total = shard.manifest.request["shard"]
    facts["options"] = shard.manifest.request | {"shard": total}
    return facts
