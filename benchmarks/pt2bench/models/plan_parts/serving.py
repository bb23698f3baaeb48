"""Compiles ahead of the first request, and keeps later calls from compiling."""

import threading
from typing import Any

import torch
import torch._dynamo
import torch.fx.experimental._config

from pt2bench.models.plan_parts.inputs import _Inputs


class _NoCompiling:
    """Holds torch's stance while any call is under way. The stance is common to all threads."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.calls = 0

    def __enter__(self) -> None:
        with self.lock:
            if self.calls == 0:
                self.stance = torch.compiler.set_stance("eager_on_recompile")
            self.calls += 1

    def __exit__(self, *error: Any) -> None:
        with self.lock:
            self.calls -= 1
            if self.calls == 0:
                self.stance.__exit__(*error)


# One for all plans in the process, or each could restore the stance that another had set.
_NO_COMPILING = vars(torch.compiler).setdefault("_stance_of_plans", _NoCompiling())


class _Warm:
    """A model's method after `warm_up`. A call that no compiled code fits runs eagerly."""

    def __init__(self, method: Any, inputs: _Inputs) -> None:
        self.__wrapped__ = method
        self.eager = getattr(method, "eager", method)
        self.inputs = inputs

    def __reduce__(self) -> Any:
        return self.eager.__reduce__()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        given = self.inputs.by_name(args, kwargs)
        # `generate` turns gradients off by itself.
        trains = torch.is_grad_enabled() and self.eager.__name__ != "generate"
        with _NO_COMPILING:
            if given is None or trains or "past_key_values" in given:
                return self.__wrapped__(*args, **kwargs)
            # Inference mode, its tensors and other strides would each need code of their own.
            with torch.inference_mode(False), torch.no_grad():
                for name in self.inputs.tensors:
                    given[name] = given[name].clone(memory_format=torch.contiguous_format)
                return self.inputs.call(self.__wrapped__, given)


def _warm_up(
    model: torch.nn.Module,
    method_name: str,
    inputs: _Inputs,
    shapes: list[dict[str, int]],
    for_whole_ranges: bool,
) -> None:
    method = getattr(model, method_name)
    if type(method).__name__ == "_Warm":
        method = method.__wrapped__
    config: Any = torch.fx.experimental._config
    for sizes in shapes:
        # Code that is traced on larger sizes then serves a size of 1 too, where that is sound.
        covers_one = for_whole_ranges and 1 not in sizes.values()
        tracing = config.patch(backed_size_oblivious=covers_one)
        with torch.inference_mode(False), torch.no_grad(), tracing:
            given = inputs.made_up(sizes)
            for name, described in inputs.tensors.items():
                given[name] = given[name].clone()
                for dim, size in enumerate(described.shape):
                    if for_whole_ranges and size in inputs.ranges:
                        torch._dynamo.maybe_mark_dynamic(given[name], dim)
            inputs.call(method, given)
    setattr(model, method_name, _Warm(method, inputs))
