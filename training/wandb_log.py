"""Weights & Biases. A run's history there is a copy of its metrics.jsonl, line for line.

Whoever opens a run in W&B sends its rows from the first on, and they replace the lines that were there, as with
`wandb sync`. That one step serves a first start, a resume, a failure and `numscope sync`, and it can be repeated.
W&B's own resuming only appends, so it would keep the stale rows of a killed run, and double those of two writers.
"""

import hashlib
import json
import logging
import netrc
import os
import secrets
import shlex
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import quote, urlsplit

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from ..core import atomic
from ..errors import NumscopeError, UserError, in_a_line
from ..experiment.config import WandbConfig, base_of
from ..experiment.run import Row, Run, State, from_known_keys
from ..experiment.traits import headline_periods
from ..probes import fourier
from ..probes.results import metric_key
from ..probes.table import Table

HEADLINE = "0_headline"  # W&B sorts a run's sections by name
POLL_SECONDS, LONGEST_RETRY_SECONDS = 10, 600
CONNECT_SECONDS, UPLOAD_SECONDS, CALL_SECONDS = 20, 60, 90
STOPPING_SECONDS = 10  # SLURM kills a job 30 s after SIGTERM, and it must requeue itself before that
UPLOADS_AT_ONCE = 8

Result = TypeVar("Result")

logger = logging.getLogger(__name__)


class WandbState(StrEnum):
    """How much of a run W&B's server has."""

    NONE = "none"  # the run has not begun, has W&B disabled, or was taken from another sweep
    LIVE = "live"
    SENT = "sent"
    OFFLINE = "offline"
    INCOMPLETE = "incomplete"

    @property
    def needs_sync(self) -> bool:
        return self in (WandbState.OFFLINE, WandbState.INCOMPLETE)


@dataclass(frozen=True)
class Receipt:
    """The content of wandb/receipt.json: where the run's latest start logs, and what has been sent there."""

    target: WandbConfig
    error: str = ""
    """Why that start cannot reach W&B, if it cannot."""
    sent: str = ""
    """The checksum of the rows and the state that the server was last given."""

    @classmethod
    def read(cls, folder: Run) -> Self:
        """Read a run's receipt. If it has none, as runs of earlier releases do, nothing counts as sent."""
        try:
            saved = json.loads(cls.file(folder).read_bytes())
            return from_known_keys(cls, saved | {"target": from_known_keys(WandbConfig, saved["target"])})
        except (FileNotFoundError, ValueError, LookupError, TypeError):
            return cls(from_known_keys(WandbConfig, folder.nested_config.get("wandb", {})))

    def write(self, folder: Run) -> None:
        self.file(folder).parent.mkdir(exist_ok=True)
        atomic.write_json(self.file(folder), asdict(self))

    @staticmethod
    def file(folder: Run) -> Path:
        return folder.path / "wandb" / "receipt.json"


def wandb_state(folder: Run) -> WandbState:
    """Return how much of a run W&B has, from the run's own files."""
    if not Receipt.file(folder).parent.is_dir():
        return WandbState.NONE
    receipt = Receipt.read(folder)
    if receipt.target.mode == "online" and not receipt.error and folder.is_locked():
        return WandbState.LIVE
    if receipt.sent == _checksum(folder.recorded_state, folder.rows):
        return WandbState.SENT
    return WandbState.OFFLINE if receipt.target.mode == "offline" and not receipt.error else WandbState.INCOMPLETE


def sync_command(path: Path) -> str:
    """Return the shell command that sends W&B what it lacks of a run or a sweep."""
    return f"numscope sync {shlex.quote(str(path.absolute()))}"


def hand_on_local_settings() -> None:
    """Put what `wandb offline` and its like have set in this folder into the environment, for runs in other folders."""
    import wandb

    settings = wandb.Settings(settings_system=None).read_system_settings().all()
    for name in settings.keys() & {"mode", "project", "entity", "base_url"}:
        os.environ.setdefault(f"WANDB_{name.upper()}", settings[name])


@contextmanager
def logging_to_wandb(folder: Run, target: WandbConfig) -> Iterator[None]:
    """Copy metrics.jsonl to W&B in the background. The block should end by setting the run's status.

    This never prompts, and no failure of W&B ends the run or holds it up.
    """
    if target.mode == "disabled":
        yield
        return
    import wandb  # noqa: F401 - here, since two threads that import at once can see half-made modules

    _choose_id(folder)
    follower = _Follower(folder, target)
    follower.start()
    try:
        yield
    finally:
        follower.ended.set()
        follower.join(STOPPING_SECONDS if folder.recorded_state is State.STOPPED else None)
        follower.is_abandoned = follower.is_alive()
        if wandb_state(folder) == WandbState.OFFLINE:
            logger.info("To see this run in W&B, log in and run: %s", sync_command(folder.path))
        elif follower.is_abandoned or follower.error:
            logger.warning("W&B lacks rows of this run. To send them: %s", sync_command(folder.path))


def sync(folders: Sequence[Run]) -> Iterator[tuple[Run, str]]:
    """Send W&B what it lacks of the runs. Yield each that had something to send, with its error if it had one."""
    import wandb

    def upload(folder: Run) -> tuple[Run, str] | None:
        try:
            if not wandb_state(folder).needs_sync:
                return None
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
                _Copy(folder, replace(Receipt.read(folder).target, mode="online"), scratch).complete()
        except Exception as error:  # one run must not keep back the others
            return folder, in_a_line(error)
        return folder, ""

    if not _has_key(wandb.setup().settings):
        raise UserError("There is no W&B key here. Run `wandb login`, or set WANDB_API_KEY.")
    with _own_ids(), ThreadPoolExecutor(UPLOADS_AT_ONCE) as pool:
        yield from filter(None, pool.map(upload, folders))


class _Follower(threading.Thread):
    """Sends a training run's new rows every few seconds. After a failure it opens the run again, ever less often."""

    def __init__(self, folder: Run, target: WandbConfig) -> None:
        super().__init__(name="wandb", daemon=True)
        self.folder, self.target, self.ended, self.error = folder, target, threading.Event(), ""
        self.is_abandoned = False
        """True once nobody waits for it. It must then leave the folder and wandb to the run's next start."""
        self._copy: _Copy | None = None

    def run(self) -> None:
        pause = 0
        while not self.ended.wait(pause):
            works = self._attempt(lambda copy: copy.send(self.folder.rows))
            pause = POLL_SECONDS if works else min(max(2 * pause, POLL_SECONDS), LONGEST_RETRY_SECONDS)
        # If W&B is known to be failing, one last try is enough, since the job holds its GPUs meanwhile.
        if not any(self._attempt(_Copy.complete) for _ in range(1 if self.error else 2)):
            with suppress(Exception):  # leave `wandb sync` a whole folder
                _Copy(self.folder, replace(self.target, mode="offline")).complete()

    def _attempt(self, action: Callable[["_Copy"], None]) -> bool:
        """Return False if the action failed, and should be tried again."""
        import wandb

        if self.is_abandoned:
            return True
        try:
            if self._copy is None:
                self.target = _call(_resolved, self.target)
                if self.target.mode == "disabled":
                    return True
                Receipt(self.target, self.error).write(self.folder)
                self._copy = _Copy(self.folder, self.target)
            action(self._copy)
        except Exception as error:
            if self.is_abandoned:
                return True
            if not self.error:
                logger.warning("W&B failed (%s). Its rows will be sent again.", in_a_line(error))
            self._copy, self.error = None, in_a_line(error)
            with suppress(Exception):
                Receipt(self.target, self.error).write(self.folder)
                if wandb.run is None:  # or it would end the caller's own run
                    _call(wandb.teardown, 1)  # its helper process is dead, or holds on to the run's id
            return False
        if self.error:
            self.error = ""
            with suppress(OSError):
                replace(Receipt.read(self.folder), error="").write(self.folder)
        return True


class _Copy:
    """A run in W&B, which is opened when it is first needed. Any call may raise."""

    def __init__(self, folder: Run, target: WandbConfig, scratch: str | None = None) -> None:
        """A process that does not train the run gives `scratch`, a folder for wandb's files."""
        self.folder, self.target, self._dir = folder, target, scratch or folder.path
        self.is_live = scratch is None
        """True if W&B should describe this machine, and take this process's end for the run's."""
        self._config, self._state = folder.nested_config, folder.recorded_state
        self._headline_keys = _headline_keys(self._config)
        self._run: Any = None
        self._sent = 0

    def send(self, rows: Sequence[Row]) -> None:
        """Send those of the rows that have not been sent since the run was opened."""
        if self._run is None:
            self._run = _call(self._init)
            if self.is_live and not self._run.offline:
                logger.info("W&B: %s", self._run.url)
        for row in rows[self._sent :]:
            _call(self._log, row)
            self._sent += 1

    def complete(self) -> None:
        """Send the rest, close the run, and write the receipt."""
        self._state = self.folder.recorded_state  # first, since a run's last row comes before its last status
        self.send(rows := self.folder.rows)
        if has_finished := self._state is State.FINISHED:
            _call(self._run.summary.update, self._headline(rows[-1], "final"))
        _call(self._run.finish, exit_code := 0 if has_finished else 1)
        # `wandb sync` would put the rows of an earlier start over these, or stop at a folder that a kill cut short.
        for file in self.folder.path.glob("wandb/offline-run-*/*.wandb") if self.is_live else ():
            if not file.parent.samefile(self._run.settings.sync_dir):
                file.with_suffix(".wandb.synced").touch()
        if self.target.mode == "online":
            if rows:
                _call(self._require_last, rows[-1], exit_code)
            replace(Receipt.read(self.folder), sent=_checksum(self._state, rows)).write(self.folder)

    def _require_last(self, row: Row, exit_code: int) -> None:
        """Raise unless the server has this last row. Once it refuses a row, wandb drops the rest without raising."""
        self.is_live = False
        for pause in (0, 2, 8):  # the server's summary may lag
            time.sleep(pause)
            run = self._init(resume="allow")
            has_row = all(run.summary.get(key) == value for key, value in row.items())
            run.finish(exit_code)
            if has_row:
                return
        raise NumscopeError("W&B did not take the rows that it was sent.")

    def _init(self, resume: Any = None) -> Any:
        import wandb

        run_id, target = self.folder.info["wandb_id"], self.target
        settings = wandb.Settings(
            silent=True,
            console="off",
            sweep_id=os.environ.get("WANDB_SWEEP_ID") if run_id == os.environ.get("WANDB_RUN_ID") else None,
            init_timeout=CONNECT_SECONDS,
            finish_timeout=UPLOAD_SECONDS,
            finish_timeout_raises=True,
            disable_git=True,  # run.json has the commit and the versions
            x_save_requirements=False,
            x_disable_meta=not self.is_live,
            x_disable_stats=not self.is_live,
            x_update_finish_state=self.is_live or self._state not in (State.RUNNING, State.STOPPED),
        )
        with _own_ids():
            run = wandb.init(
                id=run_id,
                mode=target.mode,  # type: ignore[arg-type]
                resume=resume,
                dir=self._dir,
                project=_project(target),
                entity=target.entity,
                group=target.group,
                name=target.name or self.folder.path.resolve().name,
                tags=target.tags,
                config=self._config,
                reinit="create_new",
                settings=settings,
            )
        run.define_metric("tokens")
        run.define_metric("*", step_metric="tokens")
        return run

    def _log(self, row: Row) -> None:
        import wandb

        file, row = self.folder.embeddings_at(row["step"]), row | self._headline(row, HEADLINE)
        if not any(key.startswith("probe/spike/") for key in row):
            return self._run.log(row)
        # Not in wandb's own folder for media: forks share that, and the first to exit removes it.
        with tempfile.NamedTemporaryFile(suffix=".png") as picture:
            with suppress(OSError, ValueError, EOFError):  # lost embeddings must not cost the row
                spectrum_picture(np.load(file)).save(picture.name)
                row["probe/spectrum"] = wandb.Image(picture.name)
            return self._run.log(row)

    def _headline(self, row: Row, section: str) -> Row:
        """Return a copy of the row's main metrics, under shorter names in this section."""
        return {f"{section}/{name}": row[key] for name, key in self._headline_keys.items() if key in row}


def _call(function: Callable[..., Result], *arguments: Any) -> Result:
    """Call wandb, and raise if it hangs or exits, as it can when its helper process has died."""
    answer: Future[Result] = Future()

    def work() -> None:
        try:
            answer.set_result(function(*arguments))
        except BaseException as error:
            answer.set_exception(error if isinstance(error, Exception) else RuntimeError(repr(error)))

    threading.Thread(target=work, daemon=True).start()
    if not wait([answer], CALL_SECONDS).done:
        raise TimeoutError(f"no answer in {CALL_SECONDS} s")
    return answer.result()


def _resolved(target: WandbConfig) -> WandbConfig:
    """Fill in what the config leaves to wandb's own settings, so that a later sync goes to the same place."""
    import wandb

    settings = wandb.setup().settings
    # wandb reads its variables once, and would go on uploading in a notebook that has since set WANDB_MODE=offline.
    mode: Any = (os.environ.get("WANDB_MODE") or settings.mode) if target.mode == "auto" else target.mode
    mode = {"dryrun": "offline", "run": "online", "shared": "online"}.get(mode, mode)
    if mode == "online" and not _has_key(settings):
        logger.log(logging.WARNING if target.mode == "online" else logging.INFO, "No W&B key: logging offline.")
        mode = "offline"
    if settings.sweep_id:  # an agent's trial stays in the project of its sweep
        target = replace(target, project=settings.project or target.project, entity=settings.entity or target.entity)
    return replace(target, mode=mode, project=_project(target), entity=target.entity or settings.entity)


def _project(target: WandbConfig) -> str:
    import wandb

    return target.project or wandb.setup().settings.project or "numscope"


def _has_key(settings: Any) -> bool:
    """Return True if W&B can log in without a prompt."""
    if settings.api_key or settings.identity_token_file:
        return True
    file = os.environ.get("NETRC") or Path.home() / ".netrc"  # unnamed, it would be refused unless it is private
    try:
        return netrc.netrc(file).authenticators(urlsplit(settings.base_url).netloc) is not None
    except (OSError, netrc.NetrcParseError):
        return False


def _choose_id(folder: Run) -> None:
    """See that run.json has an id. Under a W&B agent, the first new run of a trial takes the trial's."""
    import wandb

    info, trial = folder.info, os.environ.get("WANDB_SWEEP_ID") and os.environ.get("WANDB_RUN_ID")
    run_id = info.get("wandb_id") or secrets.token_hex(6)
    if trial and wandb.run is None and not Receipt.file(folder).parent.exists():
        # The trial's other runs may be other processes, on other nodes. Only one of them can make this folder.
        with suppress(OSError):
            (wandb.env.get_cache_dir() / "numscope-trials" / quote(trial, safe="")).mkdir(parents=True)
            run_id = trial
    if run_id != info.get("wandb_id"):
        atomic.write_json(folder.info_file, info | {"wandb_id": run_id})


@contextmanager
def _own_ids() -> Iterator[None]:
    """Hide an agent's trial from wandb, which would force its id on every run."""
    import wandb

    settings = wandb.setup().settings
    before = settings.sweep_id, settings.launch, settings.resume
    settings.resume = None  # WANDB_RESUME would keep stale rows from being written over
    settings.sweep_id, settings.launch = None, False
    try:
        yield
    finally:
        settings.sweep_id, settings.launch, settings.resume = before


def _checksum(state: State, rows: Sequence[Row]) -> str:
    """Return a checksum of a run's state and rows. The last row stands for the others, since its speed is unique."""
    return hashlib.sha256(json.dumps([state, len(rows), rows[-1:]]).encode()).hexdigest()


def _headline_keys(config: dict[str, Any]) -> dict[str, str]:
    """Return the key in metrics.jsonl of each main metric, by its name in W&B's first section."""
    keys = {"train_loss": "train/loss", "held_out_loss": "held_out/loss", "exact_match": "held_out/exact_match"}
    for period in headline_periods(base_of(config)):
        keys |= {f"kappa_mod{period}": metric_key("kappa", period), f"spike_T{period}": metric_key("spike", period)}
    return keys


def spectrum_picture(embeddings: NDArray[np.floating]) -> Image.Image:
    """Draw ‖F(ν)‖ over its median as bars, on a logarithmic axis that is the same at every step.

    Pillow does this in a small part of the time that matplotlib takes, and the time is taken from training.
    """
    table = Table.of(embeddings)
    norms = fourier.spectrum(table)
    heights = np.log10(np.clip(norms / (np.median(norms) or 1), 0.5, 100))
    picture = Image.new("L", (560, 260), "white")
    draw = ImageDraw.Draw(picture)

    def at(frequency: float, height: float) -> tuple[int, int]:
        return round(40 + 1000 * frequency), round(210 - 90 * height)

    floor = np.log10(0.5)
    draw.text((40, 6), "Spectrum over its median, by frequency")
    for level in (1, 3, 10, 30, 100):
        draw.line([at(0, np.log10(level)), at(0.5, np.log10(level))], fill="lightgray")
        draw.text(at(-0.008, np.log10(level)), str(level), anchor="rm")
    for tenth, label in enumerate(("0", "1/10", "1/5", "3/10", "2/5", "1/2")):
        draw.text(at(tenth / 10, floor - 0.06), label, anchor="mt")
    for k, height in enumerate(heights, start=1):
        draw.line([at(k / len(table), floor), at(k / len(table), height)], fill="black")
    return picture
