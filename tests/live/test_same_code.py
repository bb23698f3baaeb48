"""A worker runs the code that the caller has, with the caller's state.

Each entry returns what the baseline does only if the worker has what the test has set up.
"""

import copy
import dataclasses
import functools
import math
import os
import random
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import pt2bench
from pt2bench import InputError
from pt2bench.live import patches
from pt2bench.live.own_code import own_modules

X = torch.arange(1.0, 9.0)


def failures(rows):
    return {name: (row.status, row.reason) for name, row in rows.items() if row.status != "ok"}


class Scale(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = nn.Parameter(torch.tensor(factor))

    def forward(self, x):
        return x * self.factor


class Triple(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 3 * x

    @staticmethod
    def backward(ctx, gradient):
        return 3 * gradient


@functools.cache
def three():
    return 3


def test_functions_of_every_kind_and_a_wrong_one(quickly):
    factor = 0

    def set_factor():
        nonlocal factor
        factor = 3

    def with_shared_cell(x):
        set_factor()
        return x * factor

    rows = quickly(
        {
            "lambda": lambda x: 3 * x,
            "closures": with_shared_cell,
            "partial": functools.partial(torch.mul, other=3),
            "module": Scale(3.0),
            "method": Scale(3.0).forward,
            "others": lambda x: Triple.apply(x) * three() / 3,
            "wrong": Scale(3.5),
        },
        [(X,)],
    )
    assert list(failures(rows)) == ["wrong"]
    assert rows["wrong"].status == "wrong"
    assert factor == 0


def test_a_module_of_the_users_goes_as_it_is_in_memory(quickly, imported, tmp_path, monkeypatch):
    settings = imported("live_settings", "import threading\nFACTOR = 1\nLOCK = threading.Lock()")
    kernels = imported(
        "live_kernels",
        """
        import live_settings

        def by_attribute(x):
            return x * live_settings.FACTOR

        def by_import(x):
            from live_settings import FACTOR
            return x * FACTOR

        def by_computed_name(x):
            return x * getattr(live_settings, "factor".upper(), 1)
        """,
    )
    settings.FACTOR = 3
    (tmp_path / "live_kernels.py").write_text("raise RuntimeError('edited')")
    (tmp_path / "live_unimported.py").write_text("FACTOR = 3")
    (tmp_path / "factor.txt").write_text("3")
    monkeypatch.chdir(tmp_path)
    test_name = os.environ["PYTEST_CURRENT_TEST"]

    def from_surroundings(x):
        import live_unimported

        assert os.environ["PYTEST_CURRENT_TEST"] == test_name
        return x * live_unimported.FACTOR * int(Path("factor.txt").read_text()) / 3

    entries = {
        "right": lambda x: 3 * x,
        "attribute": kernels.by_attribute,
        "import": kernels.by_import,
        "inlined": torch.compile(lambda x: kernels.by_attribute(x), backend="eager"),
        "surroundings": from_surroundings,
    }
    before = set(tmp_path.iterdir())
    assert failures(quickly(entries, X)) == {}
    assert {file.name for file in set(tmp_path.iterdir()) - before} <= {"__pycache__"}

    # The worker imports this one itself, and an edit between two calls is no fault.
    (tmp_path / "live_unimported.py").write_text("FACTOR = 30")
    rows = quickly({"right": lambda x: 30 * x, "surroundings": from_surroundings}, X)
    assert failures(rows) == {}

    with pytest.raises(InputError, match=r"live_settings\.FACTOR was not sent"):
        quickly({"computed": kernels.by_computed_name}, X)


def test_compiled_entries_keep_their_options_and_promise_compiled_code(quickly):
    def with_a_break(x):
        torch._dynamo.graph_break()
        return 3 * x

    in_place = Scale(3.0)
    in_place.compile(backend="eager")
    dynamic = torch.compile(lambda x: 3 * x, backend="eager", dynamic=True)
    static = torch.compile(lambda x: x * 3, backend="eager", dynamic=False)
    unused = torch.compile(Scale(3.0), backend="eager")

    def times_ten(graph, example_inputs):
        return lambda *inputs: [10 * output for output in graph(*inputs)]

    rows = quickly(
        {
            "eager": lambda x: 3 * x,
            "wrapped": torch.compile(Scale(3.0), backend="eager"),
            "in place": in_place,
            "dynamic": lambda x: dynamic(x),
            "static": static,
            "fullgraph": torch.compile(with_a_break, backend="eager", fullgraph=True),
            "own backend": torch.compile(lambda x: 3 * x, backend=times_ten),
            "bypassed": lambda x: unused._orig_mod(x),
        },
        [(X,), (X[:5].clone(),), (X[:3].clone(),)],
    )
    statuses = {name: status for name, (status, _) in failures(rows).items()}
    assert statuses == {"fullgraph": "error", "own backend": "wrong", "bypassed": "fallback"}
    graphs = {name: rows[name].graphs for name in ("wrapped", "in place", "dynamic", "static")}
    assert graphs == {"wrapped": 2, "in place": 2, "dynamic": 1, "static": 3}

    with pytest.raises(InputError, match="entry 'eager' holds compiled code"):
        quickly({"eager": static}, X)


@dataclasses.dataclass
class Pair:
    left: torch.Tensor
    right: torch.Tensor


def test_tensors_keep_their_views_ties_gradients_and_hooks(quickly):
    table = torch.arange(24.0).reshape(4, 6)
    view = table[1:, ::2]
    weight = torch.ones(3, requires_grad=True)
    tied = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
    tied[1].weight = tied[0].weight
    tied[0].bias.grad = torch.full((3,), 7.0)
    tied[1].bias.register_hook(lambda gradient: 5 * gradient)
    nothing = object()
    columns = np.arange(12).reshape(3, 4)[:, 1::2]

    def facts(given, pair, *, marker):
        (gradient,) = torch.autograd.grad(tied[1].bias.sum(), tied[1].bias)
        return [
            *given.stride(),
            given.storage_offset(),
            given.data_ptr() - table.data_ptr(),
            int(pair.left is weight and pair.left is pair.right and weight.requires_grad),
            int(type(pair) is Pair and marker is nothing),
            int(tied[1].weight is tied[0].weight),
            int(tied[0].bias.grad[0]),
            int(gradient[0]),
            *(*columns.strides, columns[1, 1]),
        ]

    call = {"given": view, "pair": Pair(weight, weight), "marker": nothing}
    expected = facts(**call)
    assert expected == [6, 2, 6, 24, 1, 1, 1, 7, 5, 32, 16, 7]

    def checked(**call):
        # The check also passes altered copies of the inputs, which share nothing.
        is_as_sent = torch.equal(call["given"], torch.arange(24.0).reshape(4, 6)[1:, ::2])
        is_as_sent = is_as_sent and bool((call["pair"].left == 1).all())
        return call["given"] * (not is_as_sent or facts(**call) == expected)

    assert failures(quickly({"right": lambda given, **_: given * 1, "facts": checked}, call)) == {}


CALLS = 0


def test_each_build_starts_afresh_and_the_caller_is_left_alone(quickly):
    def counting(x):
        global CALLS
        CALLS += 1
        return x.add_(norm(x[:, None]).detach().sum() + CALLS)

    norm = nn.BatchNorm1d(1)
    given = X.clone()
    states = (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())
    surroundings = (list(sys.path), dict(os.environ), torch.get_num_threads())

    assert failures(quickly({"one": counting, "two": counting}, given)) == {}

    assert (CALLS, int(norm.num_batches_tracked)) == (0, 0)
    assert torch.equal(given, X)
    given.resize_(100)  # This fails once a tensor has been shown to numpy.
    now = (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())
    assert now == states
    assert (sys.path, dict(os.environ), torch.get_num_threads()) == surroundings


def test_torchs_global_state_goes_along(quickly, monkeypatch, request):
    def state():
        return [
            *(torch.is_grad_enabled(), torch.is_inference_mode_enabled()),
            *(torch.is_autocast_enabled("cpu"), str(torch.get_autocast_dtype("cpu"))),
            *(str(torch.get_default_dtype()), torch.get_float32_matmul_precision()),
            *(torch.are_deterministic_algorithms_enabled(), torch.backends.mkldnn.enabled),
            torch.backends.cuda.flash_sdp_enabled(),
            *(torch._dynamo.config.recompile_limit, torch._inductor.config.cpp.simdlen),
        ]

    usual = state()
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    torch.set_default_dtype(torch.float64)
    torch.set_float32_matmul_precision("medium")
    torch.use_deterministic_algorithms(True)
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    with (
        torch.inference_mode(),
        torch.autocast("cpu", torch.float16),
        torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH),
        torch._dynamo.config.patch(recompile_limit=3),
        torch._inductor.config.patch({"cpp.simdlen": 256}),
    ):
        here = state()
        rows = quickly({"here": lambda x: (x * 2, here), "there": lambda x: (x * 2, state())}, X)
    assert all(now != before for now, before in zip(here, usual, strict=True))
    assert failures(rows) == {}


def test_patches_of_libraries_go_along(quickly, monkeypatch):
    original = F.softsign
    monkeypatch.setattr(F, "gelu", lambda x, approximate: 3 * x)
    monkeypatch.setattr(F, "softsign", functools.wraps(original)(lambda x: original(x) * 0 + 3 * x))
    monkeypatch.setattr(F, "hardswish", F.relu)  # One library's function in the place of another.
    monkeypatch.setattr(nn.Tanh, "forward", nn.Identity.forward)
    monkeypatch.setattr(math, "cbrt", lambda value: 3)
    monkeypatch.setitem(np.sctypeDict, "three", lambda: 3)
    entries = {
        "right": lambda x: 3 * x,
        "own code": nn.GELU(),
        "wrapper": nn.Softsign(),
        "library code": lambda x: 3 * nn.Tanh()(nn.Hardswish()(x / 10)) * 10,
        "standard library": lambda x: x * math.cbrt(1),
        "table": lambda x: x * np.sctypeDict["three"](),
    }
    assert failures(quickly(entries, X)) == {}

    lock = threading.Lock()
    monkeypatch.setattr(F, "silu", lambda x: lock)
    with pytest.raises(InputError, match=r"the patched torch\.nn\.functional\.silu .* `lock`"):
        quickly(entries, X)


def test_what_an_earlier_compile_left_in_a_library_is_no_patch(monkeypatch):
    from transformers import activations

    torch.compile(activations.NewGELUActivation(), backend="eager")(X)
    assert any(name.startswith("__compiled_fn") for name in vars(activations))
    monkeypatch.setattr(activations, "get_activation", lambda name: torch.relu)
    monkeypatch.setattr(activations, "__private", lambda: None, raising=False)
    found = {one.attribute for one in patches.suspects({"transformers"}, own=())}
    assert "get_activation" in found
    assert "__private" in found
    assert not any(name.startswith("__compiled_fn") for name in found)


def test_operators_go_along_or_are_refused_by_name(quickly):
    @torch.library.custom_op("live_test::triple", mutates_args=())
    def triple(x: torch.Tensor) -> torch.Tensor:
        return 3 * x

    triple.register_fake(torch.empty_like)
    entries = {
        "right": lambda x: 3 * x,
        "object": torch.compile(lambda x: triple(x), backend="eager", fullgraph=True),
        "by name": lambda x: torch.ops.live_test.triple(x),
        "overload": functools.partial(torch.ops.aten.mul.Scalar, other=3),
    }
    assert failures(quickly(entries, X)) == {}

    with torch.library._scoped_library("live_test_raw", "DEF") as library:
        library.define("triple(Tensor x) -> Tensor")
        library.impl("triple", lambda x: 3 * x, "CPU")
        with pytest.raises(InputError, match="the operator live_test_raw::triple cannot be sent"):
            quickly({"raw": lambda x: torch.ops.live_test_raw.triple(x)}, X)


@pytest.mark.slow
def test_an_operator_from_a_loaded_library_and_a_scripted_module(quickly):
    pytest.importorskip("fbgemm_gpu")
    entries = {
        "torch": lambda x: x.cumsum(0),
        "fbgemm": lambda x: torch.ops.fbgemm.asynchronous_inclusive_cumsum(x),
        "traced": torch.jit.trace(lambda x: x.cumsum(0), torch.arange(4)),
    }
    assert failures(quickly(entries, torch.arange(8))) == {}


def test_what_cannot_be_sent_is_refused_by_name(quickly):
    lock = threading.Lock()
    holder = nn.Sequential(Scale(1.0))
    holder[0].guard = lock

    def refusal(entry, inputs=X):
        with pytest.raises(InputError) as caught:
            quickly({"fine": torch.relu, "mine": entry}, inputs)
        return str(caught.value)

    assert "entry 'mine' cannot be sent to a worker, because of `lock`" in refusal(lambda x: lock)
    assert "`holder.0.guard`, a lock" in refusal(lambda x: holder(x))
    assert "`inputs[1][0]`, a generator" in refusal(torch.relu, [(X,), ((x for x in X),)])
    assert "an input is a strided view" in refusal(torch.relu, np.arange(4)[::2])
    with torch.overrides.BaseTorchFunctionMode():
        assert "the mode BaseTorchFunctionMode is in force" in refusal(torch.relu)


def test_a_triton_kernel_is_rebuilt_from_the_source_that_the_caller_has(
    quickly, imported, tmp_path, monkeypatch
):
    pytest.importorskip("triton")
    with monkeypatch.context() as patches:
        patches.setenv("TRITON_INTERPRET", "0")
        kernels = imported(
            "live_triton",
            """
            import triton
            import triton.language as tl

            @triton.jit(do_not_specialize=["n"])
            def fill(pointer, n, BLOCK: tl.constexpr):
                tl.store(pointer + tl.arange(0, BLOCK), n)
            """,
        )
    (tmp_path / "live_triton.py").write_text("")

    def facts():
        return [kernels.fill.src, [one.do_not_specialize for one in kernels.fill.params]]

    here = copy.deepcopy(facts())
    rows = quickly({"here": lambda x: (x * 2, here), "there": lambda x: (x * 2, facts())}, X)
    assert failures(rows) == {}


def test_a_library_that_a_worker_would_get_from_elsewhere_is_refused(quickly, monkeypatch):
    monkeypatch.setattr(np, "__file__", "/elsewhere/site-packages/numpy/__init__.py")
    with pytest.raises(InputError, match="this process has numpy from /elsewhere/"):
        quickly({"mine": lambda x: np.sqrt(x)}, X)


def test_a_package_that_pip_put_in_another_folder_is_a_library(imported, tmp_path):
    imported("live_installed", "")
    imported("live_mine", "")
    (tmp_path / "live_installed-1.dist-info").mkdir()
    (tmp_path / "live_installed-1.dist-info" / "RECORD").write_text("live_installed.py,,\n")
    assert {"live_installed", "live_mine"} & own_modules().keys() == {"live_mine"}


def test_a_registered_function_that_cannot_be_sent_is_refused_only_if_it_is_called(monkeypatch):
    from torch.distributions import kl

    lock = threading.Lock()
    torch._dynamo.register_backend(lambda graph, _: lock and graph, "locked")
    monkeypatch.setitem(kl._KL_MEMOIZE, "locked", lambda x: lock and -x)

    def through_the_table(x):
        return kl._KL_MEMOIZE["locked"](x)

    assert list(compare_with_neg(lambda x: -x).rows.status) == ["ok", "ok"]
    with pytest.raises(InputError, match=r"_KL_MEMOIZE\['locked'\] cannot be sent"):
        compare_with_neg(through_the_table)


def compare_with_neg(entry):
    return pt2bench.compare({"neg": torch.neg, "other": entry}, [(X,)], preset="smoke", threads=1)
