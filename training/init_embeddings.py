"""Starting from another run's number embeddings, and freezing them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, Trainer
from numpy.typing import NDArray

from ..errors import UserError
from ..experiment.checkpoint import Checkpoint
from ..experiment.run import SavedRun
from ..experiment.run_folder import RunFolder
from ..models.language_model import LanguageModel
from ..sources.locations import Location, locate
from ..sources.tensors import is_npy, npy_tensor
from .module import Training


def load_number_embeddings(name: str, model: LanguageModel, number_ids: Sequence[int]) -> None:
    """Copy number embeddings from a run, a checkpoint or an .npy file into the model. An untied head is left alone."""
    weight = model.embedding.weight.detach()
    numbers, width = len(number_ids), weight.shape[1]
    try:
        rows = _read(locate(name))
    except UserError as error:
        raise UserError(f"init.embeddings: {error}") from None
    if rows.dtype.kind not in "fiu" or not np.isfinite(rows).all():
        raise UserError(f"init.embeddings: {name} holds values that are no finite real numbers.")
    if rows.shape != (numbers, width):
        raise UserError(
            f"init.embeddings has {len(rows)} numbers of width {rows.shape[1]}, and this run {numbers} of width "
            f"{width}. Name a run with the same model.width and the same number tokens."
        )
    weight[list(number_ids)] = torch.from_numpy(rows.astype(np.float32)).to(weight)


def _read(location: Location) -> NDArray[Any]:
    """Read number embeddings. The probe's loader is not used, since it refuses as few as ten numbers."""
    if location.kind == "run":
        run = SavedRun.read(RunFolder(location.path))
        if not (run.finished and run.embeddings):
            raise UserError(f"{location} has no final embeddings, and is {run.state}. Finish it, or name a checkpoint.")
        return npy_tensor(run.embeddings[max(run.embeddings)]).whole()
    if location.kind == "file" and is_npy(location.path):
        return npy_tensor(location.path).whole()
    if location.kind == "file" and location.path.suffix == ".safetensors":
        return Checkpoint.open(location.path).number_embeddings()
    raise UserError(f"{location} is no run, checkpoint or .npy array.")


class FreezeNumberEmbeddings(Callback):
    """Keeps the number embeddings fixed: zeroes their gradient before clipping, and undoes weight decay."""

    def __init__(self, training: Training) -> None:
        self.model, self.ids = training.model, torch.tensor(training.task.vocabulary.number_ids)

    def on_train_start(self, trainer: Trainer, _: Any) -> None:
        self.weight = self.model.embedding.weight
        self.ids = self.ids.to(self.weight.device)
        self.rows = self.weight.detach()[self.ids]  # by now those of the checkpoint, in a resumed run

    def on_after_backward(self, trainer: Trainer, _: Any) -> None:
        assert self.weight.grad is not None
        self.weight.grad.index_fill_(0, self.ids, 0)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self.weight.detach().index_copy_(0, self.ids, self.rows)
