"""What `bench tune` learns of a model and its machine before it makes any plan."""

from dataclasses import dataclass, field

from pt2bench.models.outline import Outline


@dataclass(frozen=True)
class Facts:
    outline: Outline
    timed_inputs: int | None = None
    """How many of the inputs to time, if not all."""
    all_inputs: int = 0
    step_seconds: float = 0.0
    """A rough time of an eager step."""
    why_no_calls: str | None = None
    """Why the outline has no `calls`."""
    can_export: bool = False
    is_float32: bool = True
    has_state: bool = False
    can_isolate: bool = False
    optimizer_options: list[str] = field(default_factory=list)
    """Those of `fused` and `foreach` that the optimizer could take, and does not have yet."""
    can_change_cache: bool = False
    libraries: list[str] = field(default_factory=list)
    """The optional ones that are installed."""
    int8_instructions: list[str] = field(default_factory=list)
    bfloat16_instructions: list[str] = field(default_factory=list)
