"""Random lengths and ids, shaped like those of real logs."""

import numpy as np

LENGTH_SIGMA = 1.3  # MovieTweetings' ratings per user are close to log-normal with this spread.
LONGEST_OVER_MEAN = 50
EXACT_RANKS = 1 << 20
TAIL_EDGES = 1 << 16
SPREADING_PRIME = 2_147_483_659  # Being prime, it gives each rank an id of its own.


def lengths(rng: np.random.Generator, count: int, mean: int, distribution: str) -> np.ndarray:
    if distribution == "fixed":
        return np.full(count, mean, dtype=np.int64)
    if distribution == "even":
        return rng.integers(mean - mean // 2, mean + mean // 2 + 1, count)
    drawn = rng.lognormal(-(LENGTH_SIGMA**2) / 2, LENGTH_SIGMA, count)
    return np.rint(mean * np.minimum(drawn, LONGEST_OVER_MEAN)).astype(np.int64)


def zipf_ranks(rng: np.random.Generator, count: int, rows: int, slope: float) -> np.ndarray:
    """Draw ranks from 0, with P(k) ∝ (k + 1) ** -slope. numpy's `zipf` needs a slope above 1."""
    if slope == 0:
        return rng.integers(0, rows, count)
    edges = np.arange(min(rows, EXACT_RANKS) + 1)
    if rows > EXACT_RANKS:  # The tail goes in bins so narrow that the density is flat in each.
        tail_edges = np.geomspace(EXACT_RANKS, rows, TAIL_EDGES).round().astype(np.int64)
        edges = np.union1d(edges, tail_edges)
    widths = np.diff(edges)
    middles = edges[:-1] + (widths + 1) / 2
    cumulative = np.cumsum(widths * middles**-slope)
    chosen = np.searchsorted(cumulative, rng.random(count) * cumulative[-1])
    return edges[chosen] + rng.integers(0, widths[chosen])


def ids(rng: np.random.Generator, count: int, rows: int, slope: float) -> np.ndarray:
    """Draw Zipf ids, with the popular ones spread over the table, as hashing leaves them."""
    return zipf_ranks(rng, count, rows, slope) * SPREADING_PRIME % rows


def offsets_of(counts: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)
