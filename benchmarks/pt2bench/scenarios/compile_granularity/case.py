"""The model, its step and the options of the compiler."""

import ast
from dataclasses import dataclass, replace
from pathlib import Path

from pt2bench import problem_files
from pt2bench.errors import InputError, first_lines
from pt2bench.metrics import Metric
from pt2bench.models import plan_file
from pt2bench.models.compile_plan import Option, Plan, Regions, Shapes
from pt2bench.scenario import default_world_size, param

MODES = ("infer", "train", "decode", "generate")
OPTIMIZERS = ("sgd", "adamw")
QUALITIES = ("top1", "cosine", "kl", "tokens")
TIMED_WITH_QUALITY = 3
CALIBRATION = "calibration.pt"
"""The file of sample inputs, by the name under which a plan looks for it."""
COMPILE_MODES = ("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")
NAMED = (Regions.NONE, Regions.LINEARS, Regions.BLOCKS, Regions.WHOLE)
SHAPES_BY_FLAG = {"auto": Shapes.AUTO, "true": Shapes.DYNAMIC, "false": Shapes.STATIC}

NEW_TOKENS = 32
TOKEN_RATE = Metric(
    "tokens_per_s", worse="lower", slack=0.05, label="tokens/s", noisy=True, portable=False
)
FIRST_TOKEN = Metric(
    "first_token_s", "seconds", slack=0.05, label="1st token", noisy=True, portable=False
)


@dataclass(frozen=True)
class Case:
    model: str | None = param(
        None, "your model, as FILE.py:FACTORY, module:FACTORY or a KernelBench problem", file=True
    )
    candidate: str | None = param(
        None, "the file with the problem's ModelNew", file=True, only_with="model"
    )
    plan: str | None = param(None, "also measure this plan, as `bench tune` emits it", file=True)
    quality: str | None = param(
        None,
        "judge a lossy plan by top1, cosine, kl, tokens, or yours as FILE.py:FUNCTION",
        choices=QUALITIES,
        file=True,
        only_with="plan",
    )
    max_loss: float | None = param(
        None, "the quality that a plan may lose, in percent", minimum=0, only_with="plan"
    )
    timed_inputs: int | None = param(
        None, "time only this many of the inputs, evenly spread", minimum=1, only_with="model"
    )
    block: str | None = param(None, "the class of the repeated blocks, if the guess is wrong")
    mode: str = param(
        "infer", "forward, with backward, one token on a cache, or generate()", choices=MODES
    )
    new_tokens: int | None = param(
        None, f"tokens to generate; default: an input's max_new_tokens, or {NEW_TOKENS}", minimum=1
    )
    loss: str | None = param(
        None, "train on loss(output, target), as FILE.py:FUNCTION", file=True, only_with="model"
    )
    optimizer: str | None = param(
        None,
        "train, and update the weights: sgd, adamw, or optimizer(model) as FILE.py:FUNCTION",
        choices=OPTIMIZERS,
        file=True,
    )
    autocast: str | None = param(None, "mixed precision", choices=("bfloat16", "float16"))
    grad: bool = param(False, "leave autograd on in inference, for a model that takes gradients")
    size: str = param(
        "small", "size of the Llama", choices=("tiny", "small", "debug"), replaced_by="model"
    )
    batch: int = param(4, "sequences in a batch", minimum=1, replaced_by="model")
    seq_lens: tuple[int, ...] = param((64,), "the stream's lengths", minimum=1, replaced_by="model")
    gqa: bool = param(False, "grouped-query attention", replaced_by="model")
    dtype: str | None = param(
        None, "dtype of the model; default: its own", choices=("float32", "bfloat16", "float16")
    )
    checkpoint: bool = param(False, "recompute each block's activations in backward")
    dynamic: str = param("auto", "dynamic shapes", choices=("auto", "true", "false"))
    fullgraph: bool = param(False, "make a graph break an error")
    isolate_recompiles: bool = param(False, "a recompile limit for each compiled module")
    compile_mode: str = param("default", "torch.compile's mode", choices=COMPILE_MODES)
    fsdp: bool = param(False, "shard each block with FSDP2's fully_shard")
    world_size: int | None = param(None, "ranks, with --fsdp; default: 2", minimum=1)
    backend: str = "inductor"
    tolerance: float | None = param(
        None, "tolerance of the check; default: what rounding explains", minimum=0
    )
    # `bench tune` sets these. A plan is warmed up if either range is given.
    batch_range: tuple[int, ...] = param((), derived=True)
    length_range: tuple[int, ...] = param((), derived=True)
    at_ends_of_ranges: bool = param(False, derived=True)
    """Whether the stream is of the shapes that a plan's ranges are checked at."""


TRAIN = Case(mode="train")
# Five weight shapes at two lengths need ten graphs of Linear.forward, and the limit is eight.
OVER_THE_LIMIT = Case(gqa=True, seq_lens=(48, 64, 80))
TITAN = Case(size="debug", batch=8, seq_lens=(2048,))


PRESETS = {
    "smoke": {"llama-tiny": Case(size="tiny", batch=2, seq_lens=(16,))},
    "quick": {"llama mode=train": TRAIN, "llama-gqa": OVER_THE_LIMIT},
    "full": {
        "llama mode=train": TRAIN,
        "llama-gqa": OVER_THE_LIMIT,
        "llama-gqa dynamic=true": replace(OVER_THE_LIMIT, dynamic="true"),
        "llama-gqa isolate_recompiles=true": replace(OVER_THE_LIMIT, isolate_recompiles=True),
        "llama mode=train fsdp=true": replace(TRAIN, fsdp=True),
        "titan-debug": TITAN,
        "titan-debug mode=train": replace(TITAN, mode="train"),
        "titan-debug mode=train checkpoint=true": replace(TITAN, mode="train", checkpoint=True),
    },
}


def prepare(case: Case) -> Case:
    if case.optimizer or case.loss:
        case = _for_training(case)
    if case.mode == "generate":
        _require_flags_that_generate(case)
    elif case.new_tokens:
        raise InputError("--new-tokens has no effect without --mode generate")
    if case.fsdp:
        case = replace(case, world_size=case.world_size or default_world_size())
    elif (case.world_size or 1) > 1:
        raise InputError("compile-granularity takes --world-size only with --fsdp")
    else:
        case = replace(case, world_size=None)
    if case.plan:
        case = _with_plans_quality(case)
    if case.quality or case.max_loss is not None:
        case = _for_quality(case)
    if case.model is None:
        return replace(case, dtype=case.dtype or "float32")
    model = case.model
    if model.endswith(".py"):
        model = _problem_as_a_model(model)
    _require_code("--model", model, "FACTORY")
    case = replace(case, model=model)
    return replace(case, candidate=_candidate_of(case))


def _with_plans_quality(case: Case) -> Case:
    """A lossy plan's file says how it was judged, which holds unless the user says otherwise."""
    module = _parsed(str(case.plan))
    quality = plan_file.declared(module, "QUALITY")
    if quality is None:
        return case
    if case.quality is None and quality not in QUALITIES:
        raise InputError(f"{case.plan} is a lossy plan; give --quality, which was {quality}")
    is_same_measure = case.quality is None or Path(case.quality).name == quality
    if case.max_loss is None and is_same_measure:
        case = replace(case, max_loss=plan_file.declared(module, "MAX_LOSS"))
    return replace(case, quality=case.quality or quality)


def _for_quality(case: Case) -> Case:
    if case.quality is None:
        raise InputError(
            f"--max-loss needs --quality, which is {', '.join(QUALITIES)} or FILE.py:FUNCTION"
        )
    if case.model is None:
        raise InputError("a lossy plan is judged on your own model's inputs, so it needs --model")
    if case.quality not in QUALITIES:
        _require_code("--quality", case.quality, "FUNCTION")
    if case.max_loss is not None and not 0 < case.max_loss < 100:
        raise InputError(f"--max-loss is a percentage above 0 and below 100, not {case.max_loss:g}")
    if case.mode == "train" or case.grad or case.fsdp:
        raise InputError("--quality is for inference on one rank, without gradients")
    return case


def timed_count(case: Case) -> int | None:
    """Return how many of the inputs are timed, or None for all. Quality needs the others."""
    if case.timed_inputs is None and case.quality:
        return TIMED_WITH_QUALITY
    return case.timed_inputs


def _problem_as_a_model(file: str) -> str:
    """Return `FILE.py:Model`. In that form a file counts as code, which may change between runs."""
    if not Path(file).is_file():
        raise InputError(f"no such file: {file}; --model takes FILE.py:FACTORY or a problem's file")
    _parsed(file)
    defined = problem_files.names_in(file)
    lacking = [name for name in problem_files.REQUIRED if name not in defined]
    if lacking:
        raise InputError(
            f"--model takes FILE.py:FACTORY, module:FACTORY or a KernelBench problem, and {file} "
            f"is no problem: it lacks {', '.join(lacking)}"
        )
    return f"{file}:{problem_files.MODEL}"


def _candidate_of(case: Case) -> str | None:
    """Return the candidate as `FILE.py:CLASS`: the one that was given, or the problem's own."""
    problem = problem_files.problem_in(case.model)
    only_calls_forward = case.mode == "infer" and not (case.fsdp or case.checkpoint)
    name = problem_files.CANDIDATE
    if case.candidate is None:
        if problem and only_calls_forward and name in problem_files.names_in(problem):
            return f"{problem}:{name}"
        return None

    if problem is None:
        raise InputError(f"--candidate needs a KernelBench problem, and {case.model} is not one")
    if not only_calls_forward:
        raise InputError("a candidate is measured only in inference, on one rank")
    file = case.candidate
    if not file.endswith(".py"):
        file, _, name = file.rpartition(":")
    if not file.endswith(".py"):
        raise InputError(f"--candidate takes FILE.py or FILE.py:CLASS, not '{case.candidate}'")
    if not Path(file).is_file():
        raise InputError(f"no such file: {file}")
    # A file that is not Python is a candidate that fails, and gets its row.
    if problem_files.parsed(file) and name not in problem_files.names_in(file):
        raise InputError(f"{file} does not define {name}")
    return f"{file}:{name}"


def _for_training(case: Case) -> Case:
    if case.mode not in ("infer", "train"):
        flag = "--optimizer" if case.optimizer else "--loss"
        raise InputError(f"{flag} trains, and --mode {case.mode} does not")
    if case.loss:
        _require_code("--loss", case.loss, "FUNCTION")
    if case.optimizer and case.optimizer not in OPTIMIZERS:
        _require_code("--optimizer", case.optimizer, "FUNCTION")
    return replace(case, mode="train")


def _require_flags_that_generate(case: Case) -> None:
    if case.model is None:
        raise InputError("--mode generate needs --model; the built-in Llama has --mode decode")
    for name in ("fsdp", "grad", "checkpoint"):
        if getattr(case, name):
            raise InputError(f"--mode generate cannot be combined with --{name}")


def _require_code(flag: str, spec: str, noun: str) -> None:
    source, colon, name = spec.rpartition(":")
    if not (colon and source and name):
        raise InputError(f"{flag} takes FILE.py:{noun} or module:{noun}, not '{spec}'")
    if source.endswith(".py") and not Path(source).is_file():
        raise InputError(f"no such file: {source}")


def named_plan(case: Case, regions: Regions) -> Plan:
    """Return the plan that compiles `regions` with the flags that the user gave."""
    options = {Option.ISOLATED} if case.isolate_recompiles else set()
    return Plan(
        regions,
        shapes=SHAPES_BY_FLAG[case.dynamic],
        options=frozenset(options),
        backend=case.backend,
        mode=case.compile_mode,
        fullgraph=case.fullgraph,
    )


def plan_compiles(case: Case) -> bool:
    """Return whether the plan's file names `compile`. If not, running eagerly is no fallback."""
    for node in ast.walk(_parsed(str(case.plan))):
        if isinstance(node, ast.Attribute) and node.attr == "compile":
            return True
        if isinstance(node, ast.Name) and node.id == "compile":
            return True
    return False


def _parsed(file: str) -> ast.Module:
    if not Path(file).is_file():
        message = f"no such file: {file}"
        if file in NAMED:
            message += f"; for a named plan, use --variant {file}"
        raise InputError(message)
    try:
        return ast.parse(Path(file).read_bytes(), file)
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{file} is not Python: {first_lines(error)}") from error


def footprint(case: Case) -> int:
    """Estimate the bytes of the Llama's logits and, in training, each layer's activations."""
    if case.model:
        return 0
    logits = {"tiny": 256, "small": 2_256, "debug": 2_256}[case.size]
    elements_per_token = 3 * logits
    if case.mode == "train" and not case.checkpoint:
        elements_per_token += {"tiny": 2_500, "small": 10_000, "debug": 40_000}[case.size]
    return 4 * elements_per_token * case.batch * max(case.seq_lens)


def has_float64_reference(case: Case) -> bool:
    """Return whether this is our own Llama in plain float32. Others may not run in float64."""
    if case.model or case.optimizer or case.autocast or case.mode == "decode":
        return False
    return case.dtype == "float32"


def reference_footprint(case: Case, device: str) -> int:
    """Estimate the bytes that the float64 reference needs."""
    if not has_float64_reference(case):
        return 0
    total = 2 * footprint(replace(case, checkpoint=False))
    if device == "cuda":
        # A GPU has no fused attention in float64, so it holds all of a layer's scores.
        # Two copies are under way at once, and training also keeps one for each layer.
        layers, heads = {"tiny": (2, 4), "small": (2, 16), "debug": (8, 16)}[case.size]
        copies = 2 + layers if case.mode == "train" else 2
        total += copies * 8 * case.batch * heads * max(case.seq_lens) ** 2
    return total
