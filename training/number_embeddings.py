"""Number embeddings that are not learned freely: taken from another run, frozen, or held to a built-in code."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..data.vocabulary import Vocabulary
from ..errors import UserError
from ..experiment.checkpoint import Checkpoint
from ..experiment.config import Config
from ..experiment.identity import embeddings_checksum, initial_embeddings
from ..experiment.model_state import number_code
from ..experiment.run import Run
from ..models.language_model import LanguageModel
from ..models.number_codes import NumberCode
from ..sources.files import is_npy, npy_tensor
from ..sources.locations import Location, locate

logger = logging.getLogger(__name__)


def given_embeddings(name: str | None, folder: Run) -> NDArray[np.float32] | None:
    """Read init.embeddings from a run, a checkpoint or an .npy file.

    Return None if the run in `folder` goes on from its checkpoint whatever `name` holds: because that is gone, or has
    changed since a release that kept no checksum began the run.
    """
    if not name:
        return None
    has_begun = folder.exists() and any(folder.checkpoints.glob("step-*"))
    try:
        rows = _as_float32(_read(locate(name)), name)
    except (UserError, OSError) as error:
        if has_begun:
            return None
        raise UserError(f"init.embeddings: {error}") from None
    is_unrecorded = has_begun and "inputs" not in folder.info
    if is_unrecorded and initial_embeddings(folder) not in (None, embeddings_checksum(rows)):
        logger.warning("%s began with other embeddings than %s holds now, and keeps its own.", folder.path, name)
        return None
    return rows


def load_number_embeddings(rows: NDArray[np.float32], model: LanguageModel, number_ids: Sequence[int]) -> None:
    """Copy number embeddings into the model. An untied head is left alone."""
    weight = model.embedding.weight.detach()
    numbers, width = len(number_ids), weight.shape[1]
    if rows.shape != (numbers, width):
        raise UserError(
            f"init.embeddings has {len(rows)} numbers of width {rows.shape[1]}, and this run {numbers} of width "
            f"{width}. Name a run with the same model.width and the same number tokens."
        )
    weight[list(number_ids)] = torch.from_numpy(rows).to(weight)


def _as_float32(rows: NDArray[Any], name: str) -> NDArray[np.float32]:
    if rows.dtype.kind not in "fiu" or not np.isfinite(rows).all():
        raise UserError(f"{name} holds values that are no finite real numbers.")
    if rows.size and (largest := float(np.abs(rows).max())) > float(np.finfo(np.float32).max):
        raise UserError(f"{name} holds {largest:.3g}, which is too large for float32.")
    return rows.astype(np.float32)


def _read(location: Location) -> NDArray[Any]:
    """Read number embeddings. The probe's loader is not used, since it refuses as few as ten numbers."""
    if location.kind == "run":
        run = Run.read(location.path)
        if not run.finished:
            raise UserError(
                f"{location} has no final embeddings, and is {run.state_in_words}. Finish it, or name a checkpoint."
            )
        if run.state.is_faulty:
            logger.warning("init.embeddings: %s is %s.", location, run.state_in_words)
        return run.embeddings()
    if location.kind == "file" and is_npy(location.path):
        return npy_tensor(location.path).whole()
    if location.kind == "file" and location.path.suffix == ".safetensors":
        return Checkpoint.open(location.path).number_embeddings()
    raise UserError(f"{location} is no run, checkpoint or .npy array.")


class Constraint:
    """Keeps the number embeddings in their form while the rest of the table learns. This one leaves them free."""

    def project_gradient(self) -> None:
        """Change the gradient, before it is clipped."""

    def project_weights(self) -> None:
        """Change the weights, after the optimizer's step."""


class Frozen(Constraint):
    """Keeps some rows as they are now: it zeroes their gradient, and undoes their weight decay."""

    def __init__(self, table: Tensor, ids: Sequence[int]) -> None:
        self.table, self.ids = table, torch.tensor(ids, device=table.device)
        self.rows = table.detach()[self.ids]

    def project_gradient(self) -> None:
        assert self.table.grad is not None
        self.table.grad.index_fill_(0, self.ids, 0)

    def project_weights(self) -> None:
        self.table.detach().index_copy_(0, self.ids, self.rows)


class ScalarCode(Constraint):
    """Trains d, the largest number's row, on the gradient of all the coded rows, and keeps those its multiples."""

    def __init__(self, table: Tensor, code: NumberCode) -> None:
        self.table, self.ids, self.d = table, torch.tensor(code.ids, device=table.device), code.number_ids[-1]
        self.shares, self.marks = code.shares.to(table.device), code.marks.to(table.device)

    def project_gradient(self) -> None:
        gradient = self.table.grad
        assert gradient is not None
        of_d = (self.shares * gradient[self.ids]).sum(0)
        gradient.index_fill_(0, self.ids, 0)[self.d] = of_d

    def project_weights(self) -> None:
        table = self.table.detach()
        table.index_copy_(0, self.ids, self.shares * table[self.d] + self.marks)


def constraint_of(model: LanguageModel, config: Config, vocabulary: Vocabulary) -> Constraint:
    """Return the constraint that a config puts on the number embeddings. Restore a checkpoint's weights first."""
    table = model.embedding.weight
    if code := number_code(config, vocabulary):
        return ScalarCode(table, code) if config.model.number_embedding == "scalar" else Frozen(table, code.ids)
    return Frozen(table, vocabulary.number_ids) if config.init.frozen else Constraint()
