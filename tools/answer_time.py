"""How long `pt2bench.compare` takes on two functions of under a millisecond, with its defaults."""

import statistics
import time

import torch
import torch.nn.functional as F

import pt2bench

REPEATS = 3
PAIRS = {
    "relu in place": (lambda x, w: (x @ w).relu(), lambda x, w: (x @ w).relu_()),
    "softmax by hand": (
        lambda x, w: x.softmax(-1),
        lambda x, w: x.exp() / x.exp().sum(-1, keepdim=True),
    ),
    "linear": (lambda x, w: x @ w.T + w[0], lambda x, w: F.linear(x, w, w[0])),
    "square": (lambda x, w: (x * x).sum(-1), lambda x, w: x.square().sum(-1)),
}


def main() -> None:
    inputs = [(torch.randn(128, 256), torch.randn(256, 256))]
    seconds = []
    for name, (first, second) in list(PAIRS.items()) * REPEATS:
        began = time.monotonic()
        result = pt2bench.compare({"first": first, "second": second}, inputs=inputs)
        seconds.append(time.monotonic() - began)
        print(f"{seconds[-1]:4.1f} s  {name}: {result.sentence}")
    later = seconds[1:]
    print(f"The first call took {seconds[0]:.1f} s.")
    print(
        f"Later calls took a median of {statistics.median(later):.1f} s, "
        f"and from {min(later):.1f} to {max(later):.1f} s."
    )


if __name__ == "__main__":
    main()
