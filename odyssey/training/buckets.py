"""Lengths that batches round up to, so that a study compiles tens of programs and not thousands."""

import numpy as np

# A length bucket costs a compilation of the whole gradient; it has to save this share of the frames.
_WORTH_A_BUCKET = 0.08
_MOST_BUCKETS = 6


def length_buckets(lengths: np.ndarray, longest: int) -> tuple[int, ...]:
    """A few lengths, up to `longest`, to which `lengths` round up with little waste."""
    edges = np.unique([*np.quantile(lengths, np.linspace(0, 1, 65), method="higher"), longest])
    covered = np.searchsorted(np.sort(lengths), edges, side="right")
    # best[j]: the fewest padded frames, and their buckets, for all lengths up to edges[j].
    best: list[tuple[int, tuple[int, ...]]] = [
        (int(n * edge), (int(edge),)) for n, edge in zip(covered, edges, strict=True)
    ]
    for _ in range(_MOST_BUCKETS - 1):
        finer = [
            min(
                [best[j]]
                + [
                    (frames + int((covered[j] - covered[i]) * edge), (*buckets, int(edge)))
                    for i, (frames, buckets) in enumerate(best[:j])
                ]
            )
            for j, edge in enumerate(edges)
        ]
        if finer[-1][0] > (1 - _WORTH_A_BUCKET) * best[-1][0]:
            break
        best = finer
    return best[-1][1]
