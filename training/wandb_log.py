"""Logging to Weights & Biases. It never prompts, and no failure of it ends a run: metrics.jsonl has every row.

W&B's curve is a copy of metrics.jsonl: each start of a run first sends the rows that W&B lacks. An offline start lacks
them all, since `wandb sync` writes each folder over the run's history from the first line on.
"""

import io
import logging
import netrc
import os
import shlex
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from ..errors import in_a_line
from ..experiment.config import Config, base_of
from ..experiment.run import headline_periods
from ..experiment.run_folder import Row, RunFolder
from ..probes import EmbeddingProbe, PeriodProbe, fourier
from ..probes.results import metric_key
from ..probes.table import Table

HEADLINE = "0_headline"  # W&B sorts a run's sections by name
TIMEOUT_SECONDS = 60
STOPPING_TIMEOUT_SECONDS = 10  # SLURM kills a job 30 s after SIGTERM, and it must requeue itself before that

logger = logging.getLogger(__name__)


class WandbLog:
    def __init__(self, folder: RunFolder, config: Config, run_id: str, periods: Sequence[int]) -> None:
        """Start the run in W&B. `run_id` stays the same when a run resumes, so W&B shows one run."""
        self._folder, self._run, self._timeout = folder, None, TIMEOUT_SECONDS
        self._periods, self._sent_step = periods, -1
        self._headline_keys = _headline_keys(config)
        mode = config.wandb.mode if config.wandb.mode != "auto" else os.environ.get("WANDB_MODE", "auto")
        if mode != "disabled":
            self._attempt("start", lambda: self._start(config, run_id, mode))

    def log(self, row: Row) -> None:
        """Send a row, unless W&B has its step from an earlier start."""
        if self._run and row["step"] > self._sent_step and not self._attempt("log", lambda: self._send(row)):
            self._run = None

    def supersede_earlier_starts(self) -> None:
        """Mark the offline folders of earlier starts as synced, once their rows have been sent again.

        `wandb sync` then skips them. It would stop at one that a kill has cut short, and never reach the later ones.
        """
        if run := self._run:
            with suppress(OSError):
                for file in self._folder.path.glob("wandb/offline-run-*/*.wandb"):
                    if not file.parent.samefile(run.settings.sync_dir):
                        file.with_suffix(".wandb.synced").touch()

    def shorten_timeout(self) -> None:
        """Shorten the timeout of calls to W&B, including one that has begun."""
        self._timeout = STOPPING_TIMEOUT_SECONDS

    def finish(self, succeeded: bool) -> None:
        """Close the run in W&B. One that succeeded also gets its final values, as `final/...` in the summary."""
        if run := self._run:
            offline = run.offline

            def close() -> None:
                if succeeded:
                    run.summary.update(self._headline(self._folder.metrics()[-1], "final"))
                run.finish(exit_code=0 if succeeded else 1)

            if self._attempt("finish", close) and offline:
                folder = shlex.quote(str(self._folder.path / "wandb"))
                logger.info("To see this run in W&B: wandb login && wandb sync %s/offline-run-*", folder)

    def _start(self, config: Config, run_id: str, mode: str) -> None:
        import wandb

        def init(mode: Any) -> Any:
            return wandb.init(
                id=run_id,
                mode=mode,
                resume="allow" if mode == "online" else None,
                dir=self._folder.path,
                project=config.wandb.project or os.environ.get("WANDB_PROJECT", "numscope"),
                entity=config.wandb.entity,
                group=config.wandb.group,
                name=config.wandb.name or self._folder.path.resolve().name,
                tags=config.wandb.tags,
                config=config.to_dict(),
                reinit="create_new",
                settings=wandb.Settings(silent=True, console="off", init_timeout=TIMEOUT_SECONDS / 2),
            )

        run = None
        if mode != "offline" and not _has_key(wandb.setup().settings):
            logger.log(logging.WARNING if mode == "online" else logging.INFO, "No W&B key: logging offline.")
        elif mode != "offline":
            try:
                run = init("online")
            except wandb.Error as error:
                logger.warning("W&B is out of reach (%s): logging offline.", in_a_line(error))
                wandb.teardown()  # its helper process would hold on to the run's id
        run = run or init("offline")
        # W&B drops a row whose own step goes back, as it does after a resume. So `tokens` is the axis.
        run.define_metric("tokens")
        run.define_metric("*", step_metric="tokens")
        self._run, self._sent_step = run, run.summary.get("step", -1)
        if not run.offline:
            logger.info("W&B: %s", run.url)

    def _send(self, row: Row) -> None:
        assert self._run is not None
        file = self._folder.embeddings_at(row["step"])
        if self._periods and any(key.startswith("probe/") for key in row) and file.exists():
            row = row | {"probe/spectrum": _spectrum_picture(file, self._periods)}
        self._run.log(row | self._headline(row, HEADLINE))

    def _headline(self, row: Row, section: str) -> Row:
        """Return a copy of the row's main metrics, under shorter names in this section."""
        return {f"{section}/{name}": row[key] for name, key in self._headline_keys.items() if key in row}

    def _attempt(self, what: str, action: Callable[[], None]) -> bool:
        """Call W&B, and return False with a warning if it raises or hangs, as it does when its helper process dies."""
        failures: list[str] = []

        def guarded() -> None:
            try:
                action()
            except Exception as error:
                failures.append(in_a_line(error))

        thread, began = threading.Thread(target=guarded, daemon=True), time.monotonic()
        thread.start()
        while thread.is_alive() and time.monotonic() < began + self._timeout:
            thread.join(0.1)
        if thread.is_alive():
            failures.append(f"no answer in {self._timeout} s")
        if failures:
            logger.warning("W&B could not %s (%s). %s has every row.", what, failures[0], self._folder.metrics_file)
        return not failures


def _headline_keys(config: Config) -> dict[str, str]:
    """Return the key in metrics.jsonl of each main metric, by its name in W&B's first section."""
    keys = {"train_loss": "train/loss", "held_out_loss": "held_out/loss", "exact_match": "held_out/exact_match"}
    for period in headline_periods(base_of(config.to_dict())):
        keys |= {f"kappa_mod{period}": metric_key("kappa", period), f"spike_T{period}": metric_key("spike", period)}
    return keys


def _spectrum_picture(file: Path, periods: Sequence[int]) -> Any:
    """Draw the spectrum of saved embeddings. That needs a Fourier transform, and none of the probe's slow measures."""
    import PIL.Image
    import wandb

    from ..analyses.embeddings.figures import spectrum_figure
    from ..reports.style import to_bytes

    table = Table.of(np.load(file))
    spectrum, unmeasured = tuple(fourier.spectrum(table)), dict.fromkeys(periods, PeriodProbe())
    n, dim = table.rows.shape
    figure = spectrum_figure(EmbeddingProbe(n, dim, seed=0, periods=unmeasured, spectrum=spectrum))
    # W&B recognises a figure by the module of its class, so it would take our subclass for an array.
    return wandb.Image(PIL.Image.open(io.BytesIO(to_bytes(figure, "png"))))


def _has_key(settings: Any) -> bool:
    """Return True if W&B can log in without a prompt."""
    if settings.api_key or settings.identity_token_file:
        return True
    try:
        return netrc.netrc(os.environ.get("NETRC")).authenticators(urlsplit(settings.base_url).netloc) is not None
    except (OSError, netrc.NetrcParseError):
        return False
