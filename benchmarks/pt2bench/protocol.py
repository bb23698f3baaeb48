"""Each request that the driver sends to a worker or a server, and the reply that it gets.

Both ends run the same pt2bench, but perhaps under different Pythons, so messages travel as JSON.
A path that is called a place is relative to the scratch folder, which differs between machines.
"""

import dataclasses
import json
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar

ReplyT = TypeVar("ReplyT")
FailureStatus = Literal["wrong", "error", "unsupported", "timeout", "input"]
KIND_KEY = "__message__"

_kinds: dict[str, type] = {}


class Message:
    """Any dataclass that can travel."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _kinds[cls.__name__] = cls


class RequestFor(Message, Generic[ReplyT]):
    """A request. Its type argument is its reply's type."""


def encode(message: Message) -> bytes:
    return json.dumps(message, default=_to_json).encode()


def decode(line: bytes) -> Any:
    return json.loads(line, object_hook=_from_json)


def _to_json(value: Any) -> Any:
    if isinstance(value, Message) and dataclasses.is_dataclass(value):
        return {KIND_KEY: type(value).__name__, **vars(value)}
    # A scenario's own figures and fields may hold arrays, paths and the like.
    if hasattr(value, "tolist"):
        return value.tolist()
    return str(value)


def _from_json(fields: dict[str, Any]) -> Any:
    if KIND_KEY not in fields:
        return fields
    kind = _kinds[fields.pop(KIND_KEY)]
    return kind(**fields)


# Parts that several messages share.


@dataclass(frozen=True)
class JobSpec(Message):
    """One variant on one case."""

    source: str
    """A built-in scenario's name, or a file."""
    fields: dict[str, Any]
    at_default: list[str]
    """The fields that a side's older scenario may lack without harm."""
    variant: str
    stream: str
    """The place of the case's batches."""
    tolerance: float | None = None


@dataclass(frozen=True)
class ReferenceSpec(Message):
    job: JobSpec
    answers: str
    """The place of the right answers."""
    standing_in: bool = False
    """Whether the job's own variant gives them, because the scenario's reference cannot run."""
    once: bool = False
    """Whether one pass is enough, because the step is known to have no state."""


@dataclass(frozen=True)
class Counts(Message):
    """What the compiler has done in one process."""

    graphs: int
    recompiles: int
    recompile_reasons: list[str]
    graph_breaks: int
    break_reasons: list[str]


@dataclass(frozen=True)
class Done(Message):
    """The reply that has nothing to say."""


@dataclass(frozen=True)
class Finding(Message):
    problem: str | None
    """What was looked for, in words, or None if all is well."""


@dataclass(frozen=True)
class Failed(Message):
    """Takes the place of any reply. With the status `input`, the user's input is to blame."""

    status: FailureStatus
    reason: str
    counts: Counts | None = None


@dataclass(frozen=True)
class Response(Message):
    """What a worker sends back for each request."""

    reply: Message
    sources: dict[str, int] = field(default_factory=dict)
    """By file, a digest of the user's code that the worker has loaded."""


# To a server, which is the fork server or a worker that has become a parent.


@dataclass(frozen=True)
class Preload(RequestFor[Done]):
    modules: list[str]
    may_fail: bool = False


@dataclass(frozen=True)
class Forked(Message):
    pid: int


@dataclass(frozen=True)
class Fork(RequestFor[Forked]):
    """Start a worker. Its end of a socket is sent along."""

    log: str


@dataclass(frozen=True)
class Reaped(Message):
    exit_code: int


@dataclass(frozen=True)
class Reap(RequestFor[Reaped]):
    """End a worker, and all that it started."""

    pid: int


@dataclass(frozen=True)
class WarmUpCompiler(RequestFor[Finding]):
    """Pay the compiler's one-off costs. A worker takes this request too."""

    backend: str
    options: dict[str, Any] | None = None


# To set a worker up, and to ask about the machine.


@dataclass(frozen=True)
class SetThreads(RequestFor[Done]):
    threads: int


@dataclass(frozen=True)
class LaunchRanks(RequestFor[Done]):
    """Start ranks on this machine, and from then on pass each request to them."""

    count: int


@dataclass(frozen=True)
class JoinRanks(RequestFor[Done]):
    store: str
    rank: int
    size: int


@dataclass(frozen=True)
class JoinUnderTorchrun(RequestFor[Done]):
    prefix: str


@dataclass(frozen=True)
class ProbeNeed(RequestFor[Finding]):
    need: str


@dataclass(frozen=True)
class ParcelTried(Message):
    packages: dict[str, str | None]
    """By name, the file of each."""


@dataclass(frozen=True)
class TryParcel(RequestFor[ParcelTried]):
    """Load each of the caller's live objects once, and say which packages are then imported."""


@dataclass(frozen=True)
class OriginsCompared(Message):
    differing: dict[str, str]
    """By the number of a place, the origin of what the worker has there."""


@dataclass(frozen=True)
class CompareOrigins(RequestFor[OriginsCompared]):
    """Find out which attributes of libraries the caller has patched."""

    places: list[list[str]]
    """Each is a module, a class or nothing, an attribute, and the origin of the caller's value."""


@dataclass(frozen=True)
class Stack(Message):
    versions: dict[str, str]
    gpu: str | None
    backends: list[str]


@dataclass(frozen=True)
class DescribeStack(RequestFor[Stack]):
    pass


@dataclass(frozen=True)
class Rate(Message):
    per_second: float


@dataclass(frozen=True)
class MeasureBandwidth(RequestFor[Rate]):
    pass


@dataclass(frozen=True)
class MeasureMatmulRate(RequestFor[Rate]):
    pass


# To make a case's inputs and right answers. Each goes to a new worker.


@dataclass(frozen=True)
class StreamMade(Message):
    libraries: list[str]
    """Slow imports that later workers will need too."""


@dataclass(frozen=True)
class MakeStream(RequestFor[StreamMade]):
    job: JobSpec


@dataclass(frozen=True)
class Recorded(Message):
    bytes_moved: float | None
    flops: float | None
    libraries: list[str]


@dataclass(frozen=True)
class RecordReference(RequestFor[Recorded]):
    reference: ReferenceSpec


@dataclass(frozen=True)
class Probed(Message):
    goes_on: bool
    disagreement: str | None = None
    """How the reference differs from its own first run."""


@dataclass(frozen=True)
class ProbeRounding(RequestFor[Probed]):
    """Make one of the runs from which the reference's rounding is learnt. They count from 0."""

    reference: ReferenceSpec
    number: int


@dataclass(frozen=True)
class NeedsRounding(Message):
    """Comes before the reply of a request that checks answers. The worker then waits for GoOn."""


@dataclass(frozen=True)
class GoOn(RequestFor[Any]):
    """The rounding has been learnt. The reply is that of the request that was waiting."""


@dataclass(frozen=True)
class CheckReference(RequestFor[Finding]):
    """See whether the reference passes the check that its own answers set."""

    reference: ReferenceSpec


@dataclass(frozen=True)
class CompareSides(RequestFor[Finding]):
    """Say how the head's right answers differ from the base's. The paths are absolute."""

    job: JobSpec
    base_answers: str
    head_answers: str
    base_stream: str
    head_stream: str


# About a user's model. A place of examples holds inputs that are not timed, with eager's outputs.


@dataclass(frozen=True)
class Surveyed(Message):
    facts: dict[str, Any]
    """The fields of `models.facts.Facts`."""
    libraries: list[str]


@dataclass(frozen=True)
class Survey(RequestFor[Surveyed]):
    """Learn which plans can be made for the case's model."""

    job: JobSpec
    pass_seconds: float
    """About how long an eager pass over the timed inputs may take, unless the case names them."""
    most_timed: int | None


@dataclass(frozen=True)
class ExamplesRecorded(Message):
    inputs: int
    seconds_each: float
    inputs_left: int
    """How many more the factory has."""
    examples_left: int


@dataclass(frozen=True)
class RecordExamples(RequestFor[ExamplesRecorded]):
    job: JobSpec
    place: str
    skip: int = 0
    """The number of inputs that an earlier request took."""
    share: float = 1.0
    """The most that it may take of the inputs."""
    most_inputs: int | None = None
    seconds: float | None = None


@dataclass(frozen=True)
class InputLoss(Message):
    """What a plan lost on one input. A loss is a share, so 0.01 is 1%."""

    total: float
    units: int
    """What the total is over: examples, or their tokens."""
    examples: int
    worst: float
    """The total of the worst example."""


@dataclass(frozen=True)
class Losses(Message):
    by_input: list[InputLoss]
    are_counts: bool
    """Whether a unit either agrees or does not."""


@dataclass(frozen=True)
class MeasureLosses(RequestFor[Losses]):
    """It goes to a worker that has a built step."""

    place: str


@dataclass(frozen=True)
class LayersBlamed(Message):
    errors: dict[str, float]
    """By layer, the squared error in the output when that layer alone is rounded."""
    work: dict[str, float]
    """By layer, its multiplications."""


@dataclass(frozen=True)
class BlameLayers(RequestFor[LayersBlamed]):
    job: JobSpec
    place: str
    layers: list[str]
    precision: str


@dataclass(frozen=True)
class ShapesChecked(Message):
    compiles: int
    ran_eagerly: int


@dataclass(frozen=True)
class CheckShapes(RequestFor[ShapesChecked]):
    """Check a built step on another job's batches, under no_grad and inference_mode in turn."""

    job: JobSpec
    answers: str


# To measure a variant: Start, many of TakeTurn, and Finish.


@dataclass(frozen=True)
class Diagnostics(Message):
    """What `bench tune` needs to propose further plans."""

    varying: list[str]
    broken_classes: list[str]
    live_bytes: int


@dataclass(frozen=True)
class Started(Message):
    scenario_version: int
    batches: int
    build_seconds: float
    compile_seconds: float | None
    cache_hits: int
    threads: int
    figures: dict[str, Any]
    counts: Counts
    diagnostics: Diagnostics | None


@dataclass(frozen=True)
class Start(RequestFor[Started]):
    """Build the step and check it, which also compiles it and warms it up."""

    job: JobSpec
    answers: str
    cache: str
    """The place of the compile cache."""
    timed: bool = True
    thorough: bool = True
    """Whether to check all that the reference has, or only until a pass compiles nothing."""
    wants_diagnostics: bool = False


@dataclass(frozen=True)
class TurnTaken(Message):
    step_seconds: float | None
    """None if the step compiled during the turn, which voids it."""
    waited: float = 0.0
    """The share of the time in which a thread waited for a CPU."""
    splits: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class TakeTurn(RequestFor[TurnTaken]):
    first_batch: int
    steps: int
    warm_up_steps: int
    first_cpu: int
    """The same for all variants in a round, so that they meet the same cores."""


@dataclass(frozen=True)
class Finished(Message):
    figures: dict[str, Any]
    fallbacks: list[str]
    counts: Counts
    peak_bytes: int | None = None
    cores: float | None = None


@dataclass(frozen=True)
class Finish(RequestFor[Finished]):
    """Check once more, and look for fallbacks."""

    inspect: bool
    """Whether to take peak memory and cores too."""


@dataclass(frozen=True)
class LookForStoredAnswers(RequestFor[Finding]):
    """It is a worker's last request, because the inputs that it tries may be invalid."""

    gently: bool = False


@dataclass(frozen=True)
class Profile(RequestFor[Done]):
    start: Start
    folder: str


# To explain a difference: StartProfiled, MapParts, and many of ProfileTurn.


@dataclass(frozen=True)
class StartProfiled(RequestFor[Started]):
    """Start the step, noting where its compiled kernels come from."""

    start: Start


@dataclass(frozen=True)
class PartsMapped(Message):
    """The other lists, and those of `TurnProfiled`, are in the order of `parts`."""

    parts: list[Any]
    """Each is a `Part`."""
    calls: list[float]
    shapes: list[list[str]]
    bytes_at_peak: list[int]


@dataclass(frozen=True)
class MapParts(RequestFor[PartsMapped]):
    pass


@dataclass(frozen=True)
class TurnProfiled(Message):
    """All are means for one step."""

    plain_seconds: float
    profiled_seconds: float
    seconds: list[float]
    events: list[float]


@dataclass(frozen=True)
class ProfileTurn(RequestFor[TurnProfiled]):
    passes: int
    warm_up_steps: int
    first_cpu: int


# To spare later workers the compiling, or the building too.


@dataclass(frozen=True)
class ParentReady(Message):
    can_fork: bool


@dataclass(frozen=True)
class BecomeParent(RequestFor[ParentReady]):
    """Become a server, whose workers inherit the compiled code."""

    keep_step: bool
    """Whether they inherit the checked step too. Each then begins with TakeOverStep."""


@dataclass(frozen=True)
class TakeOverStep(RequestFor[Done]):
    pass


# From rank 0 to the other drivers under torchrun.


@dataclass(frozen=True)
class OpenWorker(Message):
    worker: int
    timeout: float


@dataclass(frozen=True)
class CallWorker(Message):
    worker: int
    request: RequestFor[Any]


@dataclass(frozen=True)
class CloseWorker(Message):
    worker: int


@dataclass(frozen=True)
class Dismiss(Message):
    pass
