"""What `numscope bench` compares. docs/speed.md has the method."""

import gc
import itertools
import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ..core.terminal import progress
from ..errors import UserError, in_a_line
from ..experiment.config import Config
from ..experiment.config_files import TIMED_CONFIGS, load_config
from ..training.set_up import ENOUGH_LSTM_ROWS
from .counting import Counts, card_named, count
from .peers import GPU_PEERS, LIBRARIES, PEERS, Builder, is_installed
from .timing import Contender, Timing, default_device, ours, peer, random_store, save_profile, time_in_turn, warmed_up

GPU_BATCH = 64  # rows: one of eight GPUs' share of the paper's batch
CONTROLS = ("swap-numbers", "unigram", "isolate-1", "isolate-8", "context-2", "context-64")
LONGER = 10

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CountedUpdate:
    """The launches, memory traffic and FLOPs of one contender's update on a GPU."""

    label: str
    rows: int
    micro_batch: int
    peak_bytes: int
    estimated_tokens_per_second: float | None
    """A ceiling: the speed if every kernel ran at the card's peak rates."""
    counts: Counts


@dataclass(frozen=True)
class BenchmarkRow:
    name: str
    device: str
    ours: float
    """Tokens a second: the median of the rounds."""
    peer: float
    ratio: float
    ours_is: str
    peer_is: str
    ours_spread: float
    peer_spread: float
    ours_peak_bytes: int
    peer_peak_bytes: int
    flops: float
    """Our FLOPs a second."""
    matmul_flops: float
    """The FLOPs a second of a large matrix product at the same precision, timed in turn with the models."""
    share_of_matmul: float
    share_of_peak: float | None
    """`flops` as a share of the rate on the card's data sheet."""
    hours_for_10b_tokens: float
    counted: list[CountedUpdate]
    """Ours first, then each form of the peer. Empty on a CPU."""


@dataclass(frozen=True)
class Case:
    """One row to time: our step with the config `keys`, against a peer's or else against our own without them."""

    name: str
    arch: str
    keys: dict[str, Any]
    peers: dict[str, tuple[str, Builder]] | None = None


def run_suite(
    only: Sequence[str], *, compile_: bool, rounds: int, profiles: Path | None
) -> tuple[list[BenchmarkRow], list[str]]:
    """Return the results, and the names of the rows that failed. One row's failure does not lose the others."""
    device = default_device()
    results, failed = [], []
    with tempfile.TemporaryDirectory() as folder:
        bench = _Bench(device, random_store(Path(folder), TIMED_CONFIGS[device.type][1]), compile_, rounds, profiles)
        cases = [case for case in bench.cases() if case.name.startswith(tuple(only) or "")]
        if not cases:
            raise UserError(f"No row's name starts with {' or '.join(only)}. Try step, control, muon or length.")
        with progress("Benchmark", len(cases)) as advance:
            for _, of_one_arch in itertools.groupby(cases, lambda case: case.arch):
                torch.compiler.reset()  # all blocks share their code, and torch keeps only eight graphs of it
                for case in of_one_arch:
                    advance(0, case.name)
                    try:
                        results.append(bench.measure(case))
                    except Exception as error:
                        logger.warning("%s failed (%s).", case.name, in_a_line(error))
                        failed.append(case.name)
                    gc.collect()
                    torch.cuda.empty_cache()
                    advance()
    return results, failed


@dataclass(frozen=True)
class _Bench:
    device: torch.device
    store: Path
    compile: bool
    rounds: int
    profiles: Path | None

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    def config(self, arch: str, keys: dict[str, Any]) -> Config:
        common = {"model.arch": arch, "optim.name": "adamw", "optim.lr": 1e-4, "data.store": str(self.store)}
        if self.on_gpu:  # a few rows would hide that the LSTM needs many to keep a GPU busy
            common["train.batch"] = ENOUGH_LSTM_ROWS if arch == "lstm" else GPU_BATCH
        return load_config([TIMED_CONFIGS[self.device.type][0]], common | keys)

    def cases(self) -> Iterator[Case]:
        for arch in PEERS:
            yield Case(f"step/{arch}", arch, {}, PEERS)
            if self.on_gpu and arch in LIBRARIES and is_installed(LIBRARIES[arch]):
                yield Case(f"library/{arch}", arch, {}, GPU_PEERS)
            yield Case(f"muon/{arch}", arch, {"optim.name": "muon"})
            for control in CONTROLS:
                yield Case(f"control/{control}/{arch}", arch, {"data.perturbation": control})
            if arch != "transformer" and not self.on_gpu:
                yield Case(f"length/{arch}", arch, {"data.context": LONGER * self.config(arch, {}).data.context})

    def measure(self, case: Case) -> BenchmarkRow:
        vocabulary, config = TIMED_CONFIGS[self.device.type][1], self.config(case.arch, case.keys)
        as_trained = self.compile and self.on_gpu
        if case.peers is None:
            usual = self.config(case.arch, {})
            own, others = ([warmed_up(ours(each, vocabulary, self.device, as_trained))] for each in (config, usual))
        else:
            build_ours = partial(ours, config, vocabulary, self.device)
            own = [warmed_up(build_ours(as_trained))] if self.on_gpu else self._both_ways(build_ours)
            name, build = case.peers[case.arch]
            others = self._both_ways(partial(peer, name, build, config, vocabulary, self.device))
        timings = time_in_turn([*own, *others], self.rounds, self.device)
        mine, theirs = (max(side, key=lambda t: t.speed) for side in (timings[: len(own)], timings[len(own) :]))
        if self.profiles:
            save_profile(mine.contender, self.profiles / case.name.replace("/", "-"), self.device)
        return self._result(case.name, mine, theirs, [_counted(timing) for timing in timings if self.on_gpu])

    def _both_ways(self, build: Callable[[bool], Contender]) -> list[Contender]:
        """Build a model uncompiled, and compiled too if that works."""
        found = [warmed_up(build(False))]
        if self.compile:
            try:
                found.append(warmed_up(build(True)))
            except Exception as error:
                logger.warning("%s does not compile (%s).", found[0].label, in_a_line(error))
        return found

    def _result(self, name: str, mine: Timing, theirs: Timing, counted: list[CountedUpdate]) -> BenchmarkRow:
        device = torch.cuda.get_device_name() if self.on_gpu else f"cpu, {torch.get_num_threads()} threads"
        card = card_named(device)
        return BenchmarkRow(
            name=name,
            device=device,
            ours=mine.speed,
            peer=theirs.speed,
            ratio=mine.speed / theirs.speed,
            ours_is=mine.contender.label,
            peer_is=theirs.contender.label,
            ours_spread=mine.spread,
            peer_spread=theirs.spread,
            ours_peak_bytes=mine.peak_bytes,
            peer_peak_bytes=theirs.peak_bytes,
            flops=mine.flops,
            matmul_flops=mine.matmul_flops,
            share_of_matmul=mine.flops / mine.matmul_flops,
            share_of_peak=mine.flops / card.flops if card else None,
            hours_for_10b_tokens=mine.hours_for_10b_tokens,
            counted=counted,
        )


def _counted(timing: Timing) -> CountedUpdate:
    contender, config = timing.contender, timing.contender.config
    counts = count(contender.step, card_named(torch.cuda.get_device_name()))
    speed = counts.estimated_seconds and config.tokens_per_step / counts.estimated_seconds
    return CountedUpdate(contender.label, config.train.batch, contender.micro_batch, timing.peak_bytes, speed, counts)
