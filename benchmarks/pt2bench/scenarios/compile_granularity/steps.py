"""A model's step, with `torch.compile` around each Linear, each block, the whole, or nothing."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from pt2bench.answers import DTYPE_TOLERANCE, leaves
from pt2bench.environment import torch_private
from pt2bench.errors import InputError, Unsupported, located
from pt2bench.models import llama, user_model
from pt2bench.scenario import Normwise, Observed, Step, current_device
from pt2bench.scenarios.compile_granularity.case import Case

LEAST_BATCHES = 2
# Users' models are checked against their own eager run, so both sides carry rounding error.
USER_FLOAT32_TOLERANCE = 1e-3


class Checkpointed(nn.Module):
    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        self.block = block

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return checkpoint(self.block, *args, use_reentrant=False, **kwargs)


def stream(case: Case) -> Iterator[Any]:
    if case.model:
        model, inputs = user_model.load(case.model)
        user_model.find_blocks(model, case.block)  # A mistyped --block stops the run here.
        yield from torch_private.map_tensors(lambda tensor: _cast(tensor, case), inputs)
        return
    for length in (case.seq_lens * LEAST_BATCHES)[: max(LEAST_BATCHES, len(case.seq_lens))]:
        tokens = torch.randint(llama.SIZES[case.size].vocabulary, (case.batch, length + 1))
        yield tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous()


def _cast(tensor: Tensor, case: Case) -> Tensor:
    if case.dtype and tensor.is_floating_point():
        return tensor.detach().to(getattr(torch, case.dtype))
    return tensor


def tolerance(case: Case) -> float:
    """Norm-wise, except for our own Llama in float32.

    A gradient's element is a sum whose terms cancel, so in 16 bits its error follows the tensor's
    scale and not its own; a ReLU that flips on a rounding error does the same in float32.
    """
    if not case.model and case.dtype == "float32":
        return DTYPE_TOLERANCE[torch.float32] if case.tolerance is None else case.tolerance
    if case.tolerance is not None:
        return Normwise(case.tolerance)
    dtypes = {parameter.dtype for parameter in _model(case).parameters()}
    return Normwise(max([USER_FLOAT32_TOLERANCE, *(DTYPE_TOLERANCE.get(one, 0) for one in dtypes)]))


def _model(case: Case) -> nn.Module:
    model: nn.Module
    if case.model:
        model, _ = user_model.load(case.model)
    else:
        model = llama.Llama(llama.SIZES[case.size], max(case.seq_lens), case.gqa)
    if case.dtype:
        model.to(getattr(torch, case.dtype))
    return model.to(current_device()).train(case.mode == "train")


def _replace(
    model: nn.Module, parts: list[nn.Module], wrap: Callable[[Any], Any]
) -> list[nn.Module]:
    wrapped = {part: wrap(part) for part in parts}
    for name, part in list(model.named_modules(remove_duplicate=False)):
        if part in wrapped:
            parent, _, attribute = name.rpartition(".")
            setattr(model.get_submodule(parent), attribute, wrapped[part])
    return list(wrapped.values())


def _compiler(case: Case) -> Callable[[nn.Module], Any]:
    options: dict[str, Any] = {
        "backend": case.backend,
        "fullgraph": case.fullgraph,
        "dynamic": {"auto": None, "true": True, "false": False}[case.dynamic],
    }
    if case.compile_mode != "default":
        options["mode"] = case.compile_mode
    if case.isolate_recompiles:
        if "isolate_recompiles" not in inspect.signature(torch.compile).parameters:
            raise Unsupported(
                "this torch cannot isolate recompiles. Mend: pip install 'torch>=2.13'"
            )
        options["isolate_recompiles"] = True
    # Or dropout's masks could not be checked.
    torch_private.draw_random_numbers_as_eager_does()
    return lambda module: torch.compile(module, **options)


def _step_at(case: Case, granularity: str) -> Step:
    model = _model(case)
    state = _State(model)
    blocks = user_model.find_blocks(model, case.block)
    if not blocks and (case.checkpoint or granularity == "per-block"):
        raise Unsupported("the model has no repeated blocks; name their class with --block")
    if case.checkpoint:
        blocks = _replace(model, blocks, Checkpointed)
    if granularity == "per-linear":
        if not (linears := [part for part in model.modules() if user_model.is_linear(part)]):
            raise Unsupported("the model has no Linear")
        if linears == [model]:
            granularity = "whole"
        else:
            _replace(model, linears, _compiler(case))
    if granularity == "per-block":
        blocks = _replace(model, blocks, _compiler(case))
    if case.fsdp:
        _shard([*blocks, model])
    step = _step(case, _compiler(case)(model) if granularity == "whole" else model, state)
    return _with_gradients(case, step, lambda gradient: gradient.full_tensor())


eager, per_linear, per_block, whole = (
    functools.partial(_step_at, granularity=name)
    for name in ("eager", "per-linear", "per-block", "whole")
)


def _shard(modules: list[nn.Module]) -> None:
    """After compiling the parts, as torchtitan does, so that FSDP's hooks stay outside them."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh(current_device(), (dist.get_world_size(),))
    for module in modules:
        fully_shard(module, mesh=mesh)


def _mean_over_ranks(gradient: Tensor) -> Tensor:
    dist.all_reduce(gradient := gradient.contiguous())
    return gradient / dist.get_world_size()


def _with_gradients(case: Case, step: Step, whole: Callable[[Any], Tensor]) -> Step:
    """Under FSDP, what is checked is each whole gradient, averaged over the ranks."""

    def answer(output: dict[str, Any]) -> dict[str, Any]:
        gradients = {
            name: None if g is None else whole(g) for name, g in output["gradient"].items()
        }
        return output | {"gradient": gradients}

    return Observed(step, answer) if case.fsdp and case.mode == "train" else step


def reference(case: Case) -> Step:
    """Unsharded. Our Llama in float64; a user's model as it is, as it may run no other way."""
    model = _model(case) if case.model else _model(case).double()
    step = _step(case, model, _State(model))
    return _with_gradients(case, _blaming_the_user(case, model, step), _mean_over_ranks)


def _blaming_the_user(case: Case, model: nn.Module, step: Step) -> Step:
    if not case.model:
        return step

    def blamed(batch: Any) -> Any:
        try:
            return step(batch)
        except (InputError, MemoryError):
            raise
        except Exception as error:
            file = inspect.unwrap(type(model).forward).__code__.co_filename
            raise InputError(
                f"{case.model} fails without compile: {located(error, file)}"
            ) from error

    return blamed


class _State:
    """A model's tensors, under the names that they had before any part was wrapped."""

    def __init__(self, model: nn.Module) -> None:
        # By owner, because FSDP replaces the parameters themselves.
        self.owners = {
            name: (model.get_submodule(name.rpartition(".")[0]), name.rpartition(".")[2])
            for name, parameter in model.named_parameters()
            if parameter.requires_grad
        }
        self.statistics = {
            name: b for name, b in model.named_buffers() if ".running_" in f".{name}"
        }

    def take_gradients(self) -> dict[str, Tensor | None]:
        """Leaves none behind, or the next step would add to them and its peak would miss them."""
        gradients = {}
        for name, (owner, attribute) in self.owners.items():
            parameter = getattr(owner, attribute)
            gradients[name], parameter.grad = parameter.grad, None
        return gradients


def _step(case: Case, model: Callable[..., Any], state: _State) -> Step:
    directions: dict[tuple[Any, ...], Tensor] = {}

    def forward(batch: Any) -> Any:
        if not case.model:
            return model(batch[0])
        return model(**batch) if isinstance(batch, Mapping) else model(*batch)

    def direction(output: Tensor) -> Tensor:
        """A fixed random gradient: a plain sum would give zeros behind a normalisation."""
        key = (output.shape, output.dtype)
        if key not in directions:
            drawn = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
            directions[key] = drawn.to(output) if output.dim() else torch.ones_like(output)
        return directions[key]

    def train(batch: Any) -> dict[str, Any]:
        output = forward(batch)
        if case.model:
            roots = [x for _, x in leaves(output) if isinstance(x, Tensor) and x.requires_grad]
            if not roots:
                raise InputError(f"no output of {case.model} needs a gradient; use --mode infer")
            torch.autograd.backward(roots, [direction(root) for root in roots])
        else:
            logits = output.flatten(0, 1).to(torch.promote_types(output.dtype, torch.float32))
            # A sum, because the gradients of a mean would underflow in float16.
            F.cross_entropy(logits, batch[1].flatten(), reduction="sum").backward()
        return {"output": output, "gradient": state.take_gradients(), "buffer": state.statistics}

    return train if case.mode == "train" else torch.no_grad()(forward)
