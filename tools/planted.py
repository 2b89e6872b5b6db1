"""A table of docs/results/text.md: κ mod 10 for each planted channel under each control.

    python -m numscope.tools.planted runs/planted

Repeating the command resumes it.
"""

import argparse
from itertools import product
from pathlib import Path

import numscope
from numscope.data.planted import CHANNELS, FREQUENCIES, plant
from numscope.probes import PeriodProbe, probe_embeddings

CONTROLS = ("none", "swap-numbers", "isolate-1", "context-8", "unigram")
SEEDS = (1, 2, 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path, help="a folder for the stores and the runs")
    out = parser.parse_args().out
    cases = product(SEEDS, FREQUENCIES, CHANNELS, CONTROLS)
    found = {case: measure(out, *case) for case in cases}

    print(f"| frequencies | channel | {' | '.join(f'`{name}`' for name in CONTROLS)} | frequency alone |")
    print("| --- " * (len(CONTROLS) + 3) + "|")
    for frequencies, channel in product(FREQUENCIES, CHANNELS):
        cells = [[found[seed, frequencies, channel, name].kappa for seed in SEEDS] for name in CONTROLS]
        cells.append([found[seed, frequencies, channel, "none"].frequency_kappa for seed in SEEDS])
        figures = (" / ".join("–" if kappa is None else str(round(kappa)) for kappa in cell) for cell in cells)
        print(f"| {frequencies} | `{channel}` | {' | '.join(figures)} |")


def measure(out: Path, seed: int, frequencies: str, channel: str, control: str) -> PeriodProbe:
    corpus = f"{frequencies}-{channel}-seed{seed}"
    store = plant(out / "stores" / corpus, channels=[channel], frequencies=frequencies, seed=seed)
    keys = {"data.store": store.path, "data.perturbation": control, "seed": seed, "wandb.mode": "disabled"}
    run = numscope.train("laptop/planted", keys, out=out / "runs" / f"{corpus}-{control}")
    return probe_embeddings(run.embeddings(), periods=[10], counts=run.info["number_counts"]).periods[10]


if __name__ == "__main__":
    main()
