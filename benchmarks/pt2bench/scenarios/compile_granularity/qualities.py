"""The measures of `--quality`: how much of eager's answer an output has lost, from 0 upwards."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pt2bench import answers, protocol
from pt2bench.errors import InputError, located
from pt2bench.models import user_model
from pt2bench.scenarios.compile_granularity import subsets
from pt2bench.scenarios.compile_granularity.case import Case

CACHES = ("past_key_values", "cache_params")
OWN_FUNCTION = "give --quality FILE.py:FUNCTION"


class Quality:
    def __init__(self, case: Case) -> None:
        self.name = str(case.quality)
        self.generates = case.mode == "generate"
        self.function = None
        if self.name not in BUILT_IN:
            self.function = user_model.load_function(self.name, "quality")

    def counts(self, by_input: Sequence[protocol.InputLoss]) -> bool:
        """Return whether losses are events. A user's are, if most inputs lose nothing."""
        if self.function is None:
            return BUILT_IN[self.name] is _other_choice
        return 2 * sum(loss.total == 0 for loss in by_input) >= len(by_input)

    def losses(self, output: Any, expected: Any, batch: Any) -> tuple[Tensor, Tensor]:
        """Return each example's total loss, and the number of positions that it is a total of."""
        count = subsets.example_count(batch)
        if self.function is not None:
            return self._users_losses(output, expected, count)
        got = answers.flatten(output)
        mask = None if self.generates else subsets.attention_mask(batch)
        by_part = []
        for place, want in self._judged_parts(expected).items():
            pair = (got[place], want)
            if len(want) != count:  # It cannot be told apart by example, so it is one.
                pair = (got[place][None], want[None])
            losses = self._by_position(answers.name_of(place), *pair)
            counted = torch.ones_like(losses, dtype=torch.bool)
            if mask is not None and mask.shape == losses.shape:
                counted = mask
            by_part.append(((losses * counted).sum(1), counted.sum(1)))
        return max(by_part, key=lambda one: float(one[0].sum() / one[1].sum()))

    def _judged_parts(self, expected: Any) -> dict[answers.Place, Tensor]:
        """Return the logits if there are any and the measure is for such, or else all tensors."""
        parts = {}
        for place, leaf in answers.flatten(expected).items():
            is_in_a_cache = any(name in CACHES for name in place)
            if isinstance(leaf, Tensor) and leaf.dim() and leaf.numel() and not is_in_a_cache:
                parts[place] = leaf
        if ("logits",) in parts and self.name != "cosine":
            return {("logits",): parts["logits",]}
        if BUILT_IN[self.name] is not _other_choice:
            parts = {place: leaf for place, leaf in parts.items() if leaf.is_floating_point()}
        if not parts:
            raise InputError(f"the output has no tensor for --quality {self.name}; {OWN_FUNCTION}")
        return parts

    def _by_position(self, name: str, got: Tensor, want: Tensor) -> Tensor:
        """Return losses of the shape [examples, positions]."""
        if not want.is_floating_point():  # The model has made its choices already.
            return (got != want).reshape(len(want), -1).double()
        if self.name == "cosine" and want.dim() > 3:
            got = got.flatten(1)
            want = want.flatten(1)
        if want.dim() not in (2, 3) or want.shape[-1] < 2:
            raise InputError(
                f"--quality {self.name} needs two or more values in the last dim, for each example "
                f"or position, and {name} has the shape {list(want.shape)}; {OWN_FUNCTION}"
            )
        losses = BUILT_IN[self.name](got.double(), want.double())
        is_broken = (want.isfinite() & ~got.isfinite()).any(-1) | losses.isnan()
        # Where eager has no number either, as behind a full mask, there is nothing to lose.
        losses = losses.masked_fill(is_broken, 1).masked_fill(want.isnan().any(-1), 0)
        return losses.clamp(min=0).reshape(len(want), -1)

    def _users_losses(self, output: Any, expected: Any, count: int) -> tuple[Tensor, Tensor]:
        """A loss is the distance from eager's own score, so a score and an error both work."""
        best = self._users_scores(expected, expected, count)
        if not best.isfinite().all():
            raise InputError(f"--quality {self.name} must give eager's own answer a finite score")
        scores = self._users_scores(output, expected, count)
        scale = best.abs()
        scale[scale < 1e-3] = 1  # An error, which rounding may keep from being just 0.
        losses = ((scores - best).abs() / scale).nan_to_num(nan=1, posinf=1)
        return losses, torch.ones(count)

    def _users_scores(self, output: Any, expected: Any, count: int) -> Tensor:
        assert self.function is not None
        try:
            scores = torch.as_tensor(self.function(output, expected), dtype=torch.float64).cpu()
        except Exception as error:
            file = getattr(getattr(self.function, "__code__", None), "co_filename", None)
            raise InputError(
                f"--quality {self.name} must take (output, expected) and return a number, but it "
                f"led to {located(error, file)}"
            ) from error
        if scores.numel() not in (1, count):
            raise InputError(
                f"--quality {self.name} must return one number, or one for each of the {count} "
                f"examples, not {scores.numel()}"
            )
        return scores.detach().reshape(-1).expand(count).clone()


def _other_choice(got: Tensor, want: Tensor) -> Tensor:
    return (got.argmax(-1) != want.argmax(-1)).double()


def _cosine_distance(got: Tensor, want: Tensor) -> Tensor:
    distance = 1 - F.cosine_similarity(got, want, dim=-1, eps=1e-300)
    return distance.masked_fill((got == want).all(-1), 0)  # Two zero vectors agree.


def _divergence(got: Tensor, want: Tensor) -> Tensor:
    """Return KL(eager, plan) in nats, which is about the share by which perplexity rises."""
    are_probabilities = (want >= 0).all() and ((want.sum(-1) - 1).abs() < 1e-3).all()
    if are_probabilities:
        got = got.clamp(min=1e-30).log()
        want = want.log()
    expected = want.log_softmax(-1)
    terms = expected.exp() * (expected - got.log_softmax(-1))
    return terms.masked_fill(expected == -math.inf, 0).sum(-1)


BUILT_IN = {
    "top1": _other_choice,
    "tokens": _other_choice,
    "cosine": _cosine_distance,
    "kl": _divergence,
}
