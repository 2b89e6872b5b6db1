"""Running the analyses of `numscope probe` on a model during training."""

import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from ..analyses.catalogue import Request
from ..analyses.running import ProbeResult, analyse_subject
from ..core.signals import StopRequest
from ..data.tasks import Task
from ..errors import NumscopeError, in_a_line
from ..experiment.config import Config
from ..experiment.run import Row, Run
from ..models.language_model import LanguageModel
from ..sources.loading import live_subject
from .recorder import SaveAnalysis

# Seconds that the analyses of a step may take in spite of a signal. SLURM kills 30 after its SIGTERM.
GRACE = 15

logger = logging.getLogger(__name__)


def analyse_live(
    requests: Sequence[Request],
    model: LanguageModel,
    config: Config,
    task: Task,
    step: int,
    folder: Run,
    stop: StopRequest,
) -> Iterator[SaveAnalysis]:
    """Run each analysis, and yield a function that saves its result. A failure only logs a warning.

    Pictures are drawn only at the last step.
    """
    deadline = time.monotonic() + GRACE

    def stop_if_signalled(*_: object) -> None:
        if stop.signal_number and time.monotonic() > deadline:
            raise NumscopeError("A signal cut it short, so that the run is saved in time.")

    for request in requests:
        try:
            subject = replace(live_subject(model, config, task, name=folder.path.name), step=step)
            wanted = replace(request, pictures=request.pictures and step == config.steps)
            with model.register_forward_pre_hook(stop_if_signalled):
                analysed = analyse_subject(wanted, subject, str(folder.path.absolute()))
            yield partial(_save, analysed, folder)
        except Exception as error:
            _warn(request, step, error)


def _save(analysed: ProbeResult, folder: Run) -> Row:
    """Draw and save an analysis, and return its metrics. A failure only logs a warning."""
    try:
        analysed.save_in_run(folder)
    except Exception as error:
        _warn(analysed.request, analysed.facts["step"], error)
    return analysed.metrics()


def _warn(request: Request, step: int, error: Exception) -> None:
    why = str(error) if isinstance(error, NumscopeError) else in_a_line(error)
    logger.warning("The analysis %s failed at step %d, and training goes on. %s", request.name, step, why)
