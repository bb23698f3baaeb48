"""Raw samples in pyperf's format: a benchmark for each row, and a run for each process."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path

from pt2bench.errors import InputError, first_lines
from pt2bench.results.manifest import Manifest


def pyperf_json(samples: Mapping[str, Sequence[Sequence[float]]], manifest: Manifest) -> str:
    import pyperf

    # pyperf's own metadata would hold the host name and the interpreter's path.
    shared = {
        "unit": "second",
        "timer": manifest.timer,
        "threads": manifest.threads,
        "cpu_model_name": manifest.hardware["cpu"],
        **{f"{name}_version": version for name, version in manifest.versions.items()},
    }
    benchmarks = []
    for name, processes in samples.items():
        metadata = {**shared, "name": name.replace("\n", " ")}
        runs = [
            pyperf.Run(values, metadata=metadata, collect_metadata=False) for values in processes
        ]
        benchmarks.append(pyperf.Benchmark(runs))
    text = io.StringIO()
    pyperf.BenchmarkSuite(benchmarks).dump(text)
    return text.getvalue()


def read_samples(file: Path) -> dict[str, list[list[float]]]:
    import pyperf

    if not file.exists():
        return {}
    try:
        suite = pyperf.BenchmarkSuite.load(str(file))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{file} is damaged ({first_lines(error, 1)})") from error
    samples = {}
    for benchmark in suite:
        samples[benchmark.get_name()] = [list(run.values) for run in benchmark.get_runs()]
    return samples
