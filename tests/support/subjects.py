"""Subjects for tests: hand-built ones with planted answers, and tiny ones of each real kind."""

import string

import torch
from torch import nn

from numscope.data.config import DataConfig
from numscope.data.tasks import open_task
from numscope.data.vocabulary import Vocabulary
from numscope.experiment.config import Config
from numscope.models.config import ModelConfig
from numscope.models.language_model import LanguageModel
from numscope.sources.loading import live_subject
from numscope.sources.subjects import pretrained
from numscope.sources.subjects.network import HookedModel
from numscope.sources.subjects.prompt import GreedyTokenizer
from numscope.sources.subjects.subject import Subject


def planted_vocabulary(numbers=1000):
    """The number n has the id n. Every other ASCII character is a token, and the separator is last."""
    others = [character for character in string.printable if not character.isdigit()]
    pieces = (*map(str, range(numbers)), *others, "<end>")
    return Vocabulary(pieces, tuple(range(numbers)), tuple(range(numbers)), len(pieces) - 1)


class Step(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, states, tokens):
        return self.function(states, tokens)


class PlantedNetwork(HookedModel):
    def __init__(self, embedding, layers, head):
        self.embedding = torch.as_tensor(embedding, dtype=torch.float32)
        self.head = self.embedding if head is None else torch.as_tensor(head, dtype=torch.float32)
        steps = nn.ModuleList(map(Step, layers))
        super().__init__(steps, steps[0], list(steps))

    def table(self, side):
        return self.embedding if side == "input" else self.head

    def hidden(self, tokens, segments=None):
        states = self.embedding[tokens]
        for step in self.exits:
            states = step(states, tokens)
        return states


def planted_subject(embedding, layers, *, head=None, vocabulary=None, **fields):
    """`embedding` and `head` are [vocabulary, width]. A layer is any causal function of the states,
    [batch, time, width], and the tokens, [batch, time]. Text is spelt by the longest pieces that fit."""
    vocabulary = vocabulary or planted_vocabulary()
    network = PlantedNetwork(embedding, layers, head)
    return Subject("planted", network, GreedyTokenizer(vocabulary), vocabulary.number_ids, **fields)


def our_subject(arch="transformer", *, data=None, batch=64, **model):
    """Untrained, and by default on addition."""
    shape = ModelConfig(**{"arch": arch, "width": 16, "heads": 2, "state": 8, "init_std": 0.3} | model)
    config = Config(model=shape, data=data or DataConfig(task="addition", context=32))
    task = open_task(config.data, rows=4, seed=0)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return live_subject(LanguageModel(shape, len(task.vocabulary), config.data.context), config, task, batch=batch)


def tiny_tokenizer(numbers=100):
    """Bytes, and a token for each number below `numbers`, which is 10 or 100. BOS leads."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    merges = [tuple(str(number)) for number in range(10, numbers)]
    pieces = ["<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    tokenizer = Tokenizer(models.BPE({piece: id_ for id_, piece in enumerate(pieces)}, merges))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>")


def tiny_model(kind="llama", vocabulary=348, **settings):
    import transformers
    from transformers.models.auto.configuration_auto import CONFIG_MAPPING_NAMES

    config_class = getattr(
        transformers, CONFIG_MAPPING_NAMES[kind]
    )  # AutoConfig has fla's Mamba, once that is imported
    shape = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 2}
    shape |= {"intermediate_size": 32, "initializer_range": 0.3, "bos_token_id": 0, "eos_token_id": 1}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return transformers.AutoModelForCausalLM.from_config(config_class(vocab_size=vocabulary, **shape | settings))


def saved(folder, model):
    model.save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return folder


def pretrained_subject(kind="llama", *, numbers=100, **settings):
    tokenizer = tiny_tokenizer(numbers)
    return pretrained.subject_of(
        f"tiny {kind}", tiny_model(kind, len(tokenizer), **settings), tokenizer.backend_tokenizer, [1]
    )
