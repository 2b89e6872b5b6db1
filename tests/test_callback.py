"""The callback in a project that is not ours."""

import csv
import random
import subprocess
import sys
from pathlib import Path

import lightning
import numpy as np
import pytest
import pytorch_lightning
import torch
from lightning.pytorch.loggers import CSVLogger
from tokenizers import Tokenizer
from tokenizers.models import WordLevel

from numscope.callback import NumberProbes
from numscope.errors import UserError
from numscope.probes import probe_embeddings

IDS = np.random.default_rng(0).permutation(50)[:40].tolist()
QUIET = {"enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


class Parity(lightning.LightningModule):
    """Learns whether a number is odd, and draws from every global generator as it does."""

    def __init__(self):
        super().__init__()
        lightning.seed_everything(0, verbose=False)
        self.net = torch.nn.Sequential(torch.nn.Embedding(50, 4), torch.nn.Dropout(0.1), torch.nn.Linear(4, 2))

    def training_step(self, *_):
        numbers = torch.from_numpy(np.random.randint(40, size=64 + random.randrange(4)))
        return torch.nn.functional.cross_entropy(self.net(torch.tensor(IDS)[numbers]), numbers % 2)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.2)

    def train_dataloader(self):
        return torch.utils.data.DataLoader(range(100))


def fit(model, *callbacks, folder=None, resume=None, **options):
    logger = CSVLogger(folder, name="", version="") if folder else False
    trainer = lightning.Trainer(accelerator="cpu", callbacks=list(callbacks), logger=logger, **QUIET, **options)
    trainer.fit(model, ckpt_path=resume)
    return trainer


def logged(folder):
    with (folder / "metrics.csv").open() as file:
        return {int(row["step"]): row for row in csv.DictReader(file)}


def test_it_logs_the_probes_of_the_number_rows_at_the_start_every_so_often_and_at_the_end(tmp_path):
    model, probes = Parity(), NumberProbes("net.0", IDS, every_n_steps=10, periods=[2])
    fit(model, probes, folder=tmp_path, max_steps=25, accumulate_grad_batches=2)
    rows, expected = logged(tmp_path), probe_embeddings(model.net[0].weight.detach()[IDS], periods=[2])
    assert len((tmp_path / "metrics.csv").read_text().splitlines()) == 1 + len(rows)
    assert list(rows) == [0, 10, 20, 25]
    assert {key: float(rows[25][key]) for key in expected.metrics()} == expected.metrics()
    assert float(rows[0]["probe/kappa_p/mod2"]) > 0.025
    assert probes.latest.periods[2].verdict == "both"


def test_with_two_optimizers_it_logs_at_the_steps_of_the_loss(tmp_path):
    class TwoOptimizers(Parity):
        def configure_optimizers(self):
            return [torch.optim.Adam(self.net[part].parameters()) for part in (0, 2)]

        def training_step(self, *_):
            self.manual_backward(loss := super().training_step())
            for optimizer in self.optimizers():
                optimizer.step()
                optimizer.zero_grad()
            self.log("loss", loss)

    model, probes = TwoOptimizers(), NumberProbes("net.0", IDS, every_n_steps=2, periods=[2])
    model.automatic_optimization = False
    fit(model, probes, folder=tmp_path, max_epochs=1, limit_train_batches=5, log_every_n_steps=1)
    rows = list(csv.DictReader((tmp_path / "metrics.csv").read_text().splitlines()))
    assert [int(row["step"]) for row in rows if row["loss"]] == [0, 1, 2, 3, 4]
    assert [int(row["step"]) for row in rows if not row["loss"]] == [0, 2, 4, 5]


def test_it_works_under_lightnings_other_name_too():
    class Old(pytorch_lightning.LightningModule):
        training_step, configure_optimizers = Parity.training_step, Parity.configure_optimizers

    model, probes = Old(), NumberProbes("net.0", IDS, periods=[2])
    model.net = Parity().net
    trainer = pytorch_lightning.Trainer(accelerator="cpu", callbacks=[probes], logger=False, max_steps=2, **QUIET)
    trainer.fit(model, Parity().train_dataloader())
    assert probes.latest == probe_embeddings(model.net[0].weight.detach()[IDS], periods=[2])


def test_training_is_the_same_with_it_and_without():
    weights = [
        fit(Parity(), *callbacks, max_steps=4).lightning_module.net[0].weight
        for callbacks in ([], [NumberProbes(lambda model: model.net[0].weight, IDS, every_n_steps=1, periods=[2])])
    ]
    assert torch.equal(*weights)


def test_a_resumed_training_goes_on_at_the_same_steps(tmp_path):
    fit(Parity(), max_steps=3).save_checkpoint(tmp_path / "3.ckpt")
    probes = NumberProbes("net.0", IDS, every_n_steps=2, periods=[2])
    fit(Parity(), probes, folder=tmp_path / "log", resume=tmp_path / "3.ckpt", max_steps=6, precision="bf16-true")
    assert list(logged(tmp_path / "log")) == [4, 6]


def test_a_diverged_table_costs_a_warning_and_not_the_training(monkeypatch):
    model, probes, warnings = Parity(), NumberProbes("net.0", IDS), []
    monkeypatch.setattr("numscope.callback.logger.warning", lambda form, *parts: warnings.append(form % parts))
    model.net[0].weight.data[IDS[3]] = torch.nan
    assert fit(model, probes, max_steps=2).global_step == 2
    assert probes.latest is None
    assert warnings[0].startswith("Step 0 was not probed. The embeddings hold NaN in 1 of 40 rows")


def test_a_tokenizer_gives_the_number_ids():
    from transformers import PreTrainedTokenizerFast

    vocabulary = {str(number): id_ for number, id_ in enumerate(IDS)}
    backend = Tokenizer(WordLevel(vocabulary, unk_token="0"))
    for tokenizer in (vocabulary, backend, PreTrainedTokenizerFast(tokenizer_object=backend)):
        assert NumberProbes("net.0", tokenizer=tokenizer).number_ids == IDS


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"embedding": "wte"}, r"embeddings: \['net.0'\]"),
        ({"embedding": "net.2.bias"}, r"shape \(2,\)"),
        ({"embedding": torch.nn.Embedding(50, 4)}, "by its path"),
        ({"number_ids": range(60)}, "50 rows, so no id 50"),
        ({"number_ids": [0] * 40}, "different ids"),
        ({"number_ids": None}, "either number_ids or a tokenizer"),
        ({"number_ids": None, "tokenizer": "gpt2"}, "vocabulary of a str"),
        ({"every_n_steps": 0}, "at least 1"),
    ],
)
def test_a_mistake_is_named_before_the_first_step(arguments, cause):
    with pytest.raises(UserError, match=cause):
        fit(Parity(), NumberProbes(**{"embedding": "net.0", "number_ids": IDS, **arguments}), max_steps=1)


@pytest.mark.slow
def test_of_two_processes_only_rank_zero_probes_and_it_sees_the_whole_of_a_sharded_table(tmp_path):
    subprocess.run([sys.executable, __file__], cwd=tmp_path, check=True, timeout=300)
    assert [(tmp_path / f"rank{rank}").read_text() for rank in (0, 1)] == ["True", "None"]
    assert list(logged(tmp_path / "log")) == [0, 2]


def _sharded(model):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import Shard, distribute_tensor

    return distribute_tensor(model.net[0].weight.detach(), init_device_mesh("cpu", (2,)), [Shard(0)])


if __name__ == "__main__":
    model, probes = Parity(), NumberProbes(_sharded, IDS, periods=[2])
    rank = fit(model, probes, folder="log", max_steps=2, devices=2, strategy="ddp").global_rank
    expected = probe_embeddings(model.net[0].weight.detach()[IDS], periods=[2])
    Path(f"rank{rank}").write_text(str(probes.latest and probes.latest == expected))
