"""Our EmbeddingBagCollection, against torchrec's own."""

import dataclasses

import pytest
import torch

from kernel_support import BACKENDS, device_of

torchrec = pytest.importorskip("torchrec")

from torchrec.models.dlrm import DLRM  # noqa: E402
from torchrec.optim import RowWiseAdagrad  # noqa: E402

from pt2bench_kernels.torchrec import EmbeddingBagCollection  # noqa: E402

Config = torchrec.EmbeddingBagConfig
KEYS = ["unused", "c", "a", "lone", "b"]


def configs(weighted=False, dims=(8, 3, 8)):
    """A table with two features, a feature in two tables, and one named after its table."""
    pooling = torchrec.PoolingType["SUM" if weighted else "MEAN"]
    return [
        Config(7, dims[0], "shared", feature_names=["a", "b"]),
        Config(9, dims[1], "other", feature_names=["c", "a"], pooling=pooling),
        Config(8, dims[2], "lone"),
    ]


def batch(seed, weighted=False, variable=False, size=4, device="cpu"):
    generator = torch.Generator().manual_seed(seed)

    def draw(below, count):
        return torch.randint(below, (count,), generator=generator)

    keys = KEYS[seed % 2 :]
    strides = (draw(size, len(keys)) + 1).tolist() if variable else [size] * len(keys)
    lengths = draw(4, sum(strides)).int()
    options = {"values": draw(7, int(lengths.sum())), "lengths": lengths}
    if weighted:
        options["weights"] = torch.rand(len(options["values"]), generator=generator)
    if variable:
        options["stride_per_key_per_rank"] = [[stride] for stride in strides]
        options["inverse_indices"] = (
            keys[::-1],
            torch.stack([draw(n, size) for n in strides[::-1]]),
        )
    return torchrec.KeyedJaggedTensor(keys, **options).to(torch.device(device))


def their_optimizer(name, parameters):
    kind = {"adagrad": RowWiseAdagrad}.get(name, torch.optim.SGD)
    return kind(parameters, lr=0.1, **({"eps": 1e-3} if name == "adagrad" else {}))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("optimizer", "weighted", "variable"),
    [(None, True, False), (None, False, True), ("sgd", False, False), ("adagrad", True, True)],
)
def test_outputs_gradients_and_updates(backend, optimizer, weighted, variable):
    device = device_of(backend)
    theirs = torchrec.EmbeddingBagCollection(configs(weighted), weighted)
    options = {"optimizer": optimizer, "learning_rate": 0.1, "eps": 1e-3, "backend": backend}
    ours = EmbeddingBagCollection(configs(weighted), weighted, device, **options)
    ours.load_state_dict(theirs.state_dict())
    for module in (theirs, ours):
        module.embedding_bags["lone"].requires_grad_(False)
    optimizers = [their_optimizer(optimizer, theirs.parameters())]
    optimizers += [] if optimizer else [their_optimizer(None, ours.parameters())]
    for seed in range(2):
        inputs = [batch(seed, weighted, variable, device=place) for place in ("cpu", device)]
        scales = [one.weights().requires_grad_() for one in inputs if weighted]
        want = theirs(inputs[0])
        got = ours(inputs[1])
        assert (got.keys(), got.length_per_key()) == (want.keys(), want.length_per_key())
        torch.testing.assert_close(got.values().cpu(), want.values())
        for pooled in (got, want):
            pooled.values().sin().sum().backward()
        for one in optimizers:
            one.step(), one.zero_grad()
        if scales:
            torch.testing.assert_close(scales[1].grad.cpu(), scales[0].grad)
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), check_device=False)
    theirs.load_state_dict(ours.state_dict())


def dlrm_losses(make, optimizer=None, variable=False, wrap=lambda model: model):
    torch.manual_seed(0)
    tables = [Config(7, 8, key, feature_names=[key]) for key in ("a", "b", "c")]
    model = DLRM(
        make(tables, **({"optimizer": optimizer, "learning_rate": 0.1} if optimizer else {})),
        3,
        [8],
        [4, 1],
    )
    dense = their_optimizer(None, model.parameters())
    called = wrap(model)
    losses = []
    for seed, size in ((0, 5), (2, 5), (4, 7), (6, 9)):
        loss = (
            (called(torch.randn(size, 3), batch(seed, False, variable, size)) - 3).square().mean()
        )
        loss.backward(), dense.step(), dense.zero_grad()
        losses.append(loss.item())
    return losses, model.state_dict()


@pytest.mark.parametrize(
    ("optimizer", "variable", "backend"),
    [
        (None, False, None),
        (None, False, "aot_eager"),
        ("sgd", False, "aot_eager"),
        ("sgd", True, "aot_eager"),
        pytest.param(None, True, "inductor", marks=pytest.mark.slow),
        pytest.param("sgd", False, "inductor", marks=pytest.mark.slow),
    ],
)
def test_dlrm_trains_the_same_from_the_same_seed(optimizer, variable, backend):
    torch._dynamo.reset()
    wrap = torch.compile(backend=backend, fullgraph=True) if backend else lambda model: model
    got = dlrm_losses(EmbeddingBagCollection, optimizer, variable, wrap)
    want = dlrm_losses(torchrec.EmbeddingBagCollection, None, variable)
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-5)


def test_a_fused_job_resumes_from_the_meta_device():
    first = EmbeddingBagCollection(configs(), optimizer="adagrad", learning_rate=0.3)
    first(batch(0)).values().sum().backward()
    second = EmbeddingBagCollection(configs(), device="meta", optimizer="adagrad")
    second.load_state_dict({key: x.clone() for key, x in first.state_dict().items()}, assign=True)
    second.load_optimizer_state_dict(first.optimizer_state_dict())
    for module in (first, second):
        module(batch(1)).values().sum().backward()
    torch.testing.assert_close(second.state_dict(), first.state_dict(), rtol=0, atol=0)
    with pytest.raises(ValueError, match="these tables need"):
        second.load_optimizer_state_dict({"learning_rate": torch.ones(())})


def test_what_cannot_work_is_named():
    half = dataclasses.replace(configs()[2], data_type=torchrec.DataType.FP16)
    for tables, weighted, cause in [
        (configs() * 2, False, "two tables are named 'shared'"),
        (configs(), True, "'other' has mean"),
        ([configs()[0], half], False, r"\['FP16', 'FP32'\]"),
        ([], False, "one or more tables"),
    ]:
        with pytest.raises(ValueError, match=cause):
            EmbeddingBagCollection(tables, weighted)
    with pytest.raises(KeyError, match="no feature 'absent'"):
        EmbeddingBagCollection([Config(7, 4, "absent")])(batch(0))
    with pytest.raises(IndexError, match="table 1, which has 2 rows"):
        EmbeddingBagCollection([Config(7, 4, "a"), Config(2, 4, "b")])(batch(0))
