"""Random lengths and ids, shaped like those of real logs."""

import numpy as np

LENGTH_SIGMA = 1.3  # MovieTweetings' ratings per user are close to log-normal with this spread.
LONGEST_OVER_MEAN = 50
EXACT_RANKS = 1 << 20


def lengths(rng: np.random.Generator, count: int, mean: int, distribution: str) -> np.ndarray:
    if distribution == "fixed":
        return np.full(count, mean, dtype=np.int64)
    if distribution == "even":
        return rng.integers(mean - mean // 2, mean + mean // 2 + 1, count)
    drawn = rng.lognormal(-(LENGTH_SIGMA**2) / 2, LENGTH_SIGMA, count)
    return np.rint(mean * np.minimum(drawn, LONGEST_OVER_MEAN)).astype(np.int64)


def zipf_ranks(rng: np.random.Generator, count: int, rows: int, slope: float) -> np.ndarray:
    """Ranks from 0, with P(k) ∝ (k + 1) ** -slope. numpy's own `zipf` needs a slope above 1."""
    if slope == 0:
        return rng.integers(0, rows, count)
    edges = np.arange(min(rows, EXACT_RANKS) + 1)
    if rows > EXACT_RANKS:  # The tail goes in bins so narrow that the density is flat in each.
        edges = np.union1d(edges, np.geomspace(EXACT_RANKS, rows, 1 << 16).round().astype(np.int64))
    widths = np.diff(edges)
    cumulative = np.cumsum(widths * (edges[:-1] + (widths + 1) / 2) ** -slope)
    chosen = np.searchsorted(cumulative, rng.random(count) * cumulative[-1])
    return edges[chosen] + rng.integers(0, widths[chosen])


def ids(rng: np.random.Generator, count: int, rows: int, slope: float) -> np.ndarray:
    """Zipf ids with the popular ones spread over the table, as hashing leaves them."""
    return zipf_ranks(rng, count, rows, slope) * 2_147_483_659 % rows  # A prime: one to one.


def offsets_of(counts: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)
