"""How often `compare` calls a variant different, in simulated studies of a JSB-like surface."""

import argparse

import numpy as np
from common import print_machine
from functions import jsb_like

import odyssey

TRIALS = 200


def simulate(variants, shift, paired, rng):
    """All variants are alike, but for the last, which is worse by `shift`."""
    draws = rng.random((4, 1 if paired else variants, TRIALS))
    quality = jsb_like(*draws) + rng.normal(0, 0.02, (variants, TRIALS))
    quality[-1] += shift
    valid, test = quality + rng.normal(0, 0.01, (2, variants, TRIALS))
    names, numbers = np.indices(quality.shape).reshape(2, -1)
    return {"variant": names, "draw": numbers, "valid": valid.ravel(), "test": test.ravel()}


def rates(variants, shift, paired, studies):
    rng, counts = np.random.default_rng([variants, round(1000 * shift), paired]), []
    for _ in range(studies):
        table = simulate(variants, shift, paired, rng)
        rows = odyssey.compare(table, objective="test", pair="draw" if paired else "none").rows
        top, every = ([row for row in rows if row.subset == subset] for subset in ("top", "all"))
        counts.append(
            [
                any(row.p <= 0.05 for row in top),
                any(row.p <= 0.05 for row in every),
                any(row.welch_p <= 0.05 for row in top),
                top[-1].low <= shift <= top[-1].high,
                top[-1].verdict == "equivalent",
            ]
        )
    return np.mean(counts, 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--studies", type=int, default=2000, help="for two like variants; other rows take fewer"
    )
    studies = parser.parse_args().studies
    print_machine("scipy")
    columns = "variants", "shift", "paired", "studies", "top", "all", "Welch top", "covered", "equivalent"
    print("".join(f"{name:>11}" for name in columns))
    cases = [
        (2, 0, studies),
        (9, 0, studies // 10),
        *((2, shift, studies // 20) for shift in (0.02, 0.05, 0.1)),
    ]
    for variants, shift, count in cases:
        for paired in (True, False):
            cells = [
                variants,
                shift,
                paired,
                count,
                *(f"{x:.1%}" for x in rates(variants, shift, paired, count)),
            ]
            print("".join(f"{cell!s:>11}" for cell in cells), flush=True)


if __name__ == "__main__":
    main()
