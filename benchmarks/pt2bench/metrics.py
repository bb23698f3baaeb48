"""The figures that runs are compared on. One declaration gives a column, history and alerts."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Metric:
    """A figure of a row, with the rule by which two values of it are compared."""

    key: str
    """The figure's key in a row, or in the row's `extra`, where `Observed.figures` puts it."""
    unit: str = ""
    """The unit. `seconds` and `bytes` are scaled for display, and any other is a plain word."""
    worse: Literal["higher", "lower"] = "higher"
    slack: float = 0.0
    """The largest change, as a share of the earlier value, that counts as no change."""
    label: str | None = None
    """The heading of its column; the key by default."""
    noisy: bool = False
    """Whether a change between two runs proves nothing, and only makes the row a suspect."""
    portable: bool = True
    """Whether it can be compared across machines and thread counts."""
    reasons: str | None = None
    """The key of a list of causes, of which the new ones are shown with a regression."""

    def __post_init__(self) -> None:
        if self.worse not in ("higher", "lower"):
            raise ValueError(f"worse is 'higher' or 'lower', not {self.worse!r}")
        if not self.slack >= 0:  # This form refuses NaN too.
            raise ValueError(f"slack must be at least 0, not {self.slack}")


LATENCY = Metric("latency_s", "seconds", slack=0.05, label="latency", noisy=True, portable=False)
# A single compile is far noisier than a median of many steps.
COLD = Metric("compile_cold_s", "seconds", slack=0.25, label="cold", noisy=True, portable=False)
WARM = Metric("compile_warm_s", "seconds", slack=0.25, label="warm", noisy=True, portable=False)
RECOMPILES = Metric("recompiles", "recompiles", reasons="recompile_reasons")
PEAK = Metric("peak_bytes", "bytes", slack=0.02, label="peak", portable=False)
BUILD_FIGURES = (
    Metric("registers", "registers"),
    Metric("spill_bytes", "bytes", label="spills"),
    Metric("shared_bytes", "bytes", label="shared"),
    Metric("load_bytes", "bytes", worse="lower", label="row loads"),
    Metric("barriers", "barriers"),
    Metric("launches", "launches"),
    Metric("sorts", "sorts"),
)
BUILT_IN = (
    Metric("graphs", "graphs"),
    RECOMPILES,
    Metric("graph_breaks", "breaks", reasons="break_reasons"),
    PEAK,
    *BUILD_FIGURES,
    Metric("eager_modules", "modules"),
    Metric("not_pipelined", "modules"),  # A list of names, in which any new one is worse.
    LATENCY,
    COLD,
    WARM,
)
