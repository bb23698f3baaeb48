"""Which plan to try next, from what the earlier ones showed."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from pt2bench.models.compile_plan import Option, Plan, Regions, Runtime, Shapes
from pt2bench.models.outline import Outline

MOST_LISTED = 8
# With less time than this, even a small model would not be exported or compiled.
LEAST_EXPORTING_SECONDS = 5
LEAST_COMPILING_SECONDS = 10
# Roughly what each takes to compile, as a share of the whole model's time.
SHARES_OF_WHOLE = {
    Regions.BLOCKS: 0.6,
    Regions.LINEARS: 0.3,
    Regions.BLOCKS_AND_REST: 0.9,
    Regions.NESTED: 0.8,
}


@dataclass(frozen=True)
class Outcome:
    plan: Plan
    seconds: float
    """What it took to try."""
    works: bool = True
    is_unsupported: bool = False
    hit_the_limit: bool = False
    over_memory: bool = False
    varying: Sequence[str] = ()
    broken_classes: Sequence[str] = ()
    culprits: Sequence[str] = ()


@dataclass(frozen=True)
class Proposal:
    move: str
    """The name of the change. Each is made once, on the best plan at that time."""
    plan: Plan
    why: str
    seconds: float
    """A guess at its building, from the plan that it is made from."""


class LowerPrecisions(Protocol):
    def cheap_proposals(self, seconds_left: float) -> Iterator[Proposal]: ...

    def compiled_proposals(self, best: Outcome) -> Iterator[Proposal]: ...


@dataclass
class Strategy:
    plain: Plan
    outline: Outline
    trains: bool = False
    generates: bool = False
    has_optimizer: bool = False
    takes_gradients: bool = False
    counts_compile_time: bool = False
    checkpoints: bool = False
    """The harness wraps each block's `forward`, which a nested region would bypass."""
    on_gpu: bool = False
    can_isolate: bool = True
    can_change_cache: bool = False
    optimizer_options: Sequence[str] = ()
    wants_quick_start: bool = False
    lossy: LowerPrecisions | None = None
    outcomes: list[Outcome] = field(default_factory=list)
    seconds_left: float = 0.0

    def proposals(self, best: Outcome | None) -> Iterator[Proposal]:
        """Yield the cheap first, and then the promising. `best` is the best that compiles."""
        for outcome in self.outcomes:
            yield from self._fixes(outcome)
        yield from self._without_compiling_modules()
        yield from self._exported(Runtime.ONNX_RUNTIME, Runtime.OPENVINO)
        if self.lossy:
            yield from self.lossy.cheap_proposals(self.seconds_left)
        if self.wants_quick_start:
            yield from self._exported(Runtime.AOT_INDUCTOR)
            return
        if any(one.is_unsupported and one.plan.compiles for one in self.outcomes):
            return
        yield from self._plain_compile()
        if any(one.plan.regions != Regions.NONE for one in self.outcomes):
            yield from self._compiled(best)

    def _plain_compile(self) -> Iterator[Proposal]:
        """Yield it after any plan that is known to be better, because only one may fit."""
        seconds: float = LEAST_COMPILING_SECONDS if self._on_inductor else 0
        first = self._better_than_plain()
        if first is not None:
            yield Proposal("first", first, "it should beat plain torch.compile", seconds)
        for one in self.outcomes:
            if one.plan == first and one.works:
                # With the same graphs it finds them in the cache. Otherwise it needs more of them.
                seconds = (0.4 if self.trains else 1.5) * one.seconds
        if not any(one.plan == self.plain for one in self.outcomes):
            yield Proposal("plain", self.plain, "it is plain torch.compile", seconds)

    def _better_than_plain(self) -> Plan | None:
        if self.generates and self._on_inductor and self.plain.shapes == Shapes.AUTO:
            # Each token brings a new shape, which torch would find out over many compiles.
            return replace(self.plain, shapes=Shapes.DYNAMIC).adding(Option.FREEZING)
        if any(one.works and one.plan.options == {Option.FUSED} for one in self.outcomes):
            return self.plain.adding(Option.FUSED)
        return None

    def _compiled(self, best: Outcome | None) -> Iterator[Proposal]:
        if self.counts_compile_time or best is None:
            yield from self._regions("smaller regions compile sooner", *SHARES_OF_WHOLE)
        if best:
            yield from self._around_breaks(best)
            yield from itertools.islice(self._improvements(best), 1)
        if best and self.lossy:
            yield from self.lossy.compiled_proposals(best)
        if best:
            for proposal in self._exported(Runtime.AOT_INDUCTOR):
                yield replace(proposal, seconds=best.seconds)
            yield from self._improvements(best)
        yield from self._regions("it may suit a short job", Regions.BLOCKS, Regions.LINEARS)
        if best and best.plan.regions == Regions.BLOCKS:
            yield from self._regions("the blocks gain by themselves", Regions.BLOCKS_AND_REST)
        if best and self._on_inductor:
            yield self._adding(best, "other kernels may be quicker", 3, Option.AUTOTUNE)
        if best and best.plan.regions == Regions.WHOLE:
            yield from self._regions("it may suit a short job", Regions.NESTED)

    @property
    def _on_inductor(self) -> bool:
        return self.plain.backend == "inductor"

    def _fixes(self, outcome: Outcome) -> Iterator[Proposal]:
        plan = outcome.plan
        name = plan.name(self.plain)
        if outcome.culprits and plan.is_basic(self.plain):
            fixed = replace(plan, left_eager=(*plan.left_eager, *outcome.culprits))
            why = f"the fault in {name} is in {self.outline.label(outcome.culprits[0])}"
            is_first_fix = plan == self.plain
            yield Proposal(f"fix {name}", fixed, why, 0 if is_first_fix else outcome.seconds)
        if outcome.hit_the_limit and plan.regions != Regions.LINEARS:
            why = f"{name} hit the recompile limit"
            if self.can_isolate and len(plan.modules(self.outline)) > 1:
                isolated = plan.adding(Option.ISOLATED)
                yield Proposal(f"isolate {name}", isolated, why, 1.5 * outcome.seconds)
            else:
                dynamic = replace(plan, shapes=Shapes.DYNAMIC, varying=())
                yield Proposal(f"loosen {name}", dynamic, why, outcome.seconds / 2)

    def _without_compiling_modules(self) -> Iterator[Proposal]:
        eager = replace(self.outcomes[0], seconds=0)
        yield from self._other_update(eager)
        if self.outline.has_convolutions:
            yield self._adding(eager, "it has convolutions", 1, Option.CHANNELS_LAST)
        if self.can_change_cache:
            yield self._adding(eager, "a cache of fixed size is not copied", 1, Option.STATIC_CACHE)

    def _other_update(self, base: Outcome) -> Iterator[Proposal]:
        """Yield the plan with a fused optimizer or, if that is not to be had, with `foreach`."""
        failed = [one.plan.options for one in self.outcomes if not one.works]
        for option in (Option.FUSED, Option.FOREACH):
            if option in self.optimizer_options and {option} not in failed:
                why = "the update can take all weights at once"
                yield self._adding(base, why, 0.4, option)
                return

    def _exported(self, *runtimes: Runtime) -> Iterator[Proposal]:
        if not self._on_inductor:  # The user has asked about one backend.
            return
        for runtime in runtimes:
            why = "the model can be exported"
            yield Proposal(
                runtime, Plan(Regions.NONE, runtime=runtime), why, LEAST_EXPORTING_SECONDS
            )

    def _around_breaks(self, best: Outcome) -> Iterator[Proposal]:
        kinds = self.outline.kinds
        broken = tuple(path for path, kind in kinds.items() if kind in best.broken_classes)
        plan = replace(best.plan, regions=Regions.UNBROKEN, broken=broken)
        if broken and best.plan.regions == Regions.WHOLE and plan.modules(self.outline):
            why = f"the graph breaks in {self.outline.label(broken[-1])}"
            yield Proposal(plan.regions, plan, why, 0.7 * best.seconds)

    def _regions(self, why: str, *kinds: Regions) -> Iterator[Proposal]:
        basic = [outcome for outcome in self.outcomes if outcome.plan.is_basic(self.plain)]
        faulty = tuple(dict.fromkeys(path for outcome in basic for path in outcome.culprits))
        whole = max(outcome.seconds for outcome in self.outcomes if not outcome.plan.is_exported)
        for regions in kinds:
            exist = self.outline.linears if regions == Regions.LINEARS else self.outline.blocks
            if exist and not (regions == Regions.NESTED and (faulty or self.checkpoints)):
                plan = replace(self.plain, regions=regions)
                around = replace(plan, left_eager=faulty)
                if around.modules(self.outline) != plan.modules(self.outline):
                    plan = around
                yield Proposal(regions, plan, why, SHARES_OF_WHOLE[regions] * whole)

    def _improvements(self, best: Outcome) -> Iterator[Proposal]:
        shapes = list(self._shapes(best))
        if self.counts_compile_time:
            yield from shapes
        # The same code in the end, for half the compiling, so the options are tried on that.
        risky = any(o.plan.shapes == Shapes.VARYING and not o.works for o in self.outcomes)
        varying = next((one for one in shapes if one.move == Shapes.VARYING), None)
        base = best
        if varying and not risky:
            base = replace(best, plan=varying.plan, seconds=varying.seconds)
        if self.on_gpu and self._on_inductor:
            yield self._adding(base, "each launch costs host time", 1, Option.CUDA_GRAPHS)
        if self.trains:
            yield from self._other_update(best)
            yield from self._for_training(base)
        else:
            yield from self._for_inference(base)
        yield from shapes

    def _shapes(self, best: Outcome) -> Iterator[Proposal]:
        auto = next(
            (o for o in self.outcomes if o.varying and o.plan.regions == best.plan.regions), None
        )
        if auto is None or self.plain.shapes != Shapes.AUTO:
            return
        if self.outline.shapes_recur:
            static = replace(best.plan, shapes=Shapes.STATIC, varying=())
            yield Proposal(Shapes.STATIC, static, "a few shapes recur", 1.5 * best.seconds)
        if best.plan.shapes == Shapes.AUTO:
            plan = replace(best.plan, shapes=Shapes.VARYING, varying=_folded(auto.varying))
            yield Proposal(Shapes.VARYING, plan, "shapes made it recompile", 0.7 * best.seconds)

    def _for_inference(self, base: Outcome) -> Iterator[Proposal]:
        freezing, cpp = Option.FREEZING, Option.CPP_WRAPPER
        if self._on_inductor and not self.takes_gradients:
            if self.can_change_cache:
                yield self._adding(base, "its shapes then stay the same", 1, Option.STATIC_CACHE)
            yield self._adding(base, "inference changes no weights", 1.2, freezing, cpp)
            if {freezing, cpp} <= base.plan.options:
                thawed = base.plan.without(freezing)
                yield Proposal("thaw", thawed, "it may not need freezing's condition", base.seconds)
            yield self._adding(base, "inference changes no weights", 1, freezing)
        if self._on_inductor:
            yield self._adding(base, "C++ calls the kernels sooner than Python", 1.5, cpp)
        if self.outline.has_convolutions and freezing not in base.plan.options:  # Which implies it.
            yield self._adding(base, "it has convolutions", 1, Option.CHANNELS_LAST)

    def _for_training(self, base: Outcome) -> Iterator[Proposal]:
        half, none = Option.HALF_THE_ACTIVATIONS, Option.NO_ACTIVATIONS
        fresh = replace(base, plan=base.plan.without(half, none))
        savings = [self._adding(fresh, "to hold fewer activations", 1, one) for one in (half, none)]
        if any(outcome.over_memory for outcome in self.outcomes):
            yield from savings
        if self.has_optimizer:
            usual = replace(base, plan=base.plan.without(Option.FUSED, Option.FOREACH))
            yield self._adding(usual, "the update can be fused", 1.5, Option.OPTIMIZER)
        if self.outline.has_convolutions:
            yield self._adding(base, "it has convolutions", 1, Option.CHANNELS_LAST)
        if self.has_optimizer:
            alone = self._adding(self.outcomes[0], "the update can be fused", 1, Option.OPTIMIZER)
            yield replace(alone, seconds=base.seconds / 3)
        if self._on_inductor:
            yield self._adding(
                base, "C++ calls the kernels sooner than Python", 1.5, Option.CPP_WRAPPER
            )
        yield savings[0]

    def _adding(self, base: Outcome, why: str, longer: float, *options: Option) -> Proposal:
        plan = base.plan.adding(*options)
        # Frozen code serves one module, so equal blocks would soon use up a limit that they share.
        kinds = [self.outline.kinds[path] for path in plan.modules(self.outline)]
        if Option.FREEZING in options and self.can_isolate and len(set(kinds)) < len(kinds):
            plan = plan.adding(Option.ISOLATED)
        made_on = "eager" if plan.regions == Regions.NONE else ""
        move = "+".join([made_on, *options])
        return Proposal(move, plan, why, longer * base.seconds)


def _folded(sources: Sequence[str]) -> tuple[str, ...]:
    """Fold a long list of varying inputs, such as a cache for each layer, into patterns."""
    if len(sources) <= MOST_LISTED:
        return tuple(sources)
    patterns = (re.sub(r"\\\[\d+\\\]", r"\\[\\d+\\]", re.escape(source)) for source in sources)
    return tuple(dict.fromkeys(patterns))
