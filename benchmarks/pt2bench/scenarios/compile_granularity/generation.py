"""The step of `--mode generate`: transformers' `generate`, which calls the compiled `forward`.

Eager code first generates each input's continuation. Every variant is then steered to those tokens,
and is checked on its logits. Left alone, one near-tie would change all that follows it.
"""

import copy
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any

import torch
from torch import Tensor, nn

from pt2bench.environment import torch_private
from pt2bench.environment.devices import this_device
from pt2bench.errors import InputError, first_lines
from pt2bench.models.outline import Outline
from pt2bench.scenario import Observed, current_device
from pt2bench.scenarios.compile_granularity.case import FIRST_TOKEN, NEW_TOKENS, Case
from pt2bench.scenarios.compile_granularity.forward import autocast
from pt2bench.scenarios.compile_granularity.state import State

CONTINUATION = "continuation"
"""The key under which a batch holds its new tokens, beside the keywords of `generate`."""
CERTAIN = 1e9
"""A score with which a token is sure to be chosen, even by sampling."""

ENDS_EARLY = "could end one variant's sequences before another's"
SKIPS_STEPS = "lets the logits decide how often the model runs"
REFUSED = {
    "max_time": ENDS_EARLY,
    "stop_strings": ENDS_EARLY,
    "stopping_criteria": ENDS_EARLY,
    "assistant_model": SKIPS_STEPS,
    "assistant_early_exit": SKIPS_STEPS,
    "prompt_lookup_num_tokens": SKIPS_STEPS,
}


def batches(case: Case, model: nn.Module, inputs: Sequence[Any]) -> list[dict[str, Any]]:
    """Return each input's keywords, with the continuation that the eager model generates."""
    return [batch_and_logits(case, model, given)[0] for given in inputs]


def batch_and_logits(case: Case, model: nn.Module, given: Any) -> tuple[dict[str, Any], Tensor]:
    if not (hasattr(model, "generate") and hasattr(model, "generation_config")):
        raise InputError(
            f"--mode generate needs a transformers model that can generate, and {case.model} "
            f"gives a {type(model).__name__}. Use a class such as AutoModelForCausalLM"
        )
    keywords = keywords_of(given)
    _require_equal_work(model, keywords)
    count = new_tokens(case, keywords)
    keywords.pop("max_new_tokens", None)
    output = _eager_output(case, model, keywords, count)
    continuation = output.sequences[:, -count:].cpu().clone()
    return {**keywords, CONTINUATION: continuation}, torch.stack(output.logits, dim=1)


def keywords_of(given: Any) -> dict[str, Any]:
    if isinstance(given, Mapping):
        return dict(given)
    if len(given) != 1:
        raise InputError(
            "with --mode generate, each input is a dict of generate's keywords, or (input_ids,)"
        )
    return {"inputs": given[0]}


def _setting(model: Any, keywords: Mapping[str, Any], name: str) -> Any:
    """Return a setting as `generate` would find it."""
    if name in keywords:
        return keywords[name]
    given = getattr(keywords.get("generation_config"), name, None)
    if given is not None:
        return given
    return getattr(model.generation_config, name, None)


def _require_equal_work(model: nn.Module, keywords: Mapping[str, Any]) -> None:
    for name, reason in REFUSED.items():
        if _setting(model, keywords, name):
            raise InputError(f"--mode generate cannot take {name}, which {reason}")
    beams = _setting(model, keywords, "num_beams") or 1
    if beams > 1:
        raise InputError(
            f"--mode generate cannot check a search with {beams} beams, because a near-tie would "
            "reorder them; put num_beams=1 in each input"
        )


def new_tokens(case: Case, keywords: Mapping[str, Any]) -> int:
    for name in ("max_length", "min_length"):
        if name in keywords:
            raise InputError(f"an input has {name}; give max_new_tokens or --new-tokens instead")
    return case.new_tokens or keywords.get("max_new_tokens") or NEW_TOKENS


def _eager_output(case: Case, model: nn.Module, keywords: dict[str, Any], count: int) -> Any:
    own = copy.deepcopy(keywords)  # The call would grow a cache among them.
    own = torch_private.map_tensors(lambda tensor: tensor.to(current_device()), own)
    try:
        return _generate(case, model, own, count)
    except (MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise InputError(
            f"{case.model} cannot generate {count} new tokens: {first_lines(error)}"
        ) from error


def _generate(case: Case, model: Any, keywords: Mapping[str, Any], count: int) -> Any:
    settings = {
        "max_new_tokens": count,
        "min_new_tokens": count,  # No sequence may end early,
        "forced_eos_token_id": None,  # nor hold the token that would end it.
        "disable_compile": True,  # Or transformers would compile by itself, on a static cache.
        "return_dict_in_generate": True,
        "output_logits": True,
    }
    with torch.no_grad(), autocast(case):
        return model.generate(**{**keywords, **settings})


def with_encoder(outline: Outline, model: Any) -> Outline:
    """Add the encoder, which `generate` calls by itself and not through the model's `forward`."""
    if not model.config.is_encoder_decoder:
        return outline
    encoder = model.get_encoder()
    paths = [path for path, module in model.named_modules() if module is encoder]
    return replace(outline, called_directly=paths)


class _Steering:
    """A logits processor that has `generate` choose the given tokens, at its usual cost."""

    def __init__(self, continuation: Tensor) -> None:
        self.columns = iter(continuation.split(1, dim=1))

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        return scores.scatter(1, next(self.columns), CERTAIN)


class _Stopwatch:
    """A stopping criterion that stops nothing. `generate` first asks it after the first token."""

    def __init__(self) -> None:
        self.began = perf_counter()
        self.first_token_seconds: float | None = None

    def __call__(self, input_ids: Tensor, scores: Any, **_: Any) -> Tensor:
        if self.first_token_seconds is None:
            this_device().wait()
            self.first_token_seconds = perf_counter() - self.began
        return input_ids.new_zeros(len(input_ids), dtype=torch.bool)


def step_of(case: Case, model: Any, state: State) -> Observed:
    first_token_seconds: list[Any] = []

    def generate(batch: Mapping[str, Any]) -> tuple[Any, ...]:
        stopwatch = _Stopwatch()
        keywords = dict(batch)
        continuation = keywords.pop(CONTINUATION)
        processors = keywords.get("logits_processor") or []
        keywords["logits_processor"] = [*processors, _Steering(continuation)]
        keywords["stopping_criteria"] = [stopwatch]
        output = _generate(case, model, keywords, count=continuation.shape[1])
        first_token_seconds.append(stopwatch.first_token_seconds)
        return output.logits, output.sequences, continuation

    def answer(result: tuple[Any, ...]) -> dict[str, Any]:
        logits, sequences, continuation = result
        count = continuation.shape[1]
        stacked = torch.stack(logits, dim=1)
        # Logits that are not numbers can throw the choice off, and the check will name them.
        followed = len(logits) == count and torch.equal(sequences[:, -count:], continuation)
        if not followed and not stacked.isnan().any():
            raise RuntimeError(f"generate did not make the {count} tokens that it was steered to")
        return {"output": stacked, **state.changes()}

    def totals(stream: Sequence[Any], answers: Sequence[Any]) -> dict[str, Any]:
        tokens = statistics.mean(batch[CONTINUATION].numel() for batch in stream)
        return {"per_step": {"tokens": tokens}}

    def splits(steps: int) -> dict[str, float]:
        seconds = statistics.fmean(first_token_seconds[-steps:])
        first_token_seconds.clear()
        return {FIRST_TOKEN.key: seconds}

    return Observed(generate, answer, totals=totals, splits=splits)
