"""The hidden states of BERT, and of the encoders of T5 and BART."""

import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import numscope
from numscope.analyses.layers import Options, analyse
from numscope.errors import UserError
from numscope.sources.loading import open_subject

WORDS = ["[CLS]", "[SEP]", "[UNK]", "a", "b", ".", "7.", *map(str, range(100))]
SHAPE = {"vocab_size": len(WORDS), "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
SETTINGS = {
    "BertForMaskedLM": {"intermediate_size": 16, "initializer_range": 0.3},
    "T5ForConditionalGeneration": {"d_kv": 8, "d_ff": 16, "num_decoder_layers": 1},
    "T5EncoderModel": {"d_kv": 8, "d_ff": 16},
    "BartModel": {"encoder_ffn_dim": 16, "decoder_ffn_dim": 16, "decoder_layers": 1, "init_std": 0.3},
    "XLMModel": {},
}


def tiny(kind):
    model_class = getattr(transformers, kind)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return model_class(model_class.config_class(**SHAPE, **SETTINGS[kind])).eval()


def saved(folder, model):
    """The tokenizer splits at spaces alone, and wraps a text in [CLS] and [SEP]."""
    tokenizer = Tokenizer(models.WordLevel({word: id_ for id_, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.add_tokens(["7.", "."])
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = processors.TemplateProcessing("[CLS] $A [SEP]", None, [("[CLS]", 0), ("[SEP]", 1)])
    model.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    """Its number embeddings hold n mod 5."""
    model = tiny("BertForMaskedLM")
    model.get_input_embeddings().weight.data[-100:] += 3 * torch.eye(16)[torch.arange(100) % 5]
    return saved(tmp_path_factory.mktemp("bert"), model)


@pytest.mark.parametrize("kind", ["BertForMaskedLM", "T5ForConditionalGeneration", "T5EncoderModel", "BartModel"])
def test_a_state_is_that_of_transformers_on_the_whole_text_with_its_special_tokens(kind, tmp_path, caplog):
    model = tiny(kind)
    subject = open_subject(saved(tmp_path, model))
    prompt, tokens = subject.encode("a 42 b"), [WORDS.index(word) for word in ("[CLS]", "a", "42", "b", "[SEP]")]
    assert list(prompt.ids) == tokens and prompt.last_token(2, 4) == 2
    encoder = model.get_encoder() if model.config.is_encoder_decoder else model
    wanted = encoder(torch.tensor([tokens]), output_hidden_states=True).hidden_states
    *states, last = torch.from_numpy(subject.states([prompt], 2)[0, 0])
    states.append(subject.model.encoder.final_layer_norm(last) if "T5" in kind else last)
    torch.testing.assert_close(torch.stack(states), torch.stack(wanted)[:, 0, 2])
    assert not np.allclose(subject.states([subject.encode("a 42 a")], 2)[0, 0, -1], last, atol=1e-3)
    assert not caplog.records


def test_a_planted_period_is_read_at_every_layer_of_an_encoder_and_at_none_of_an_untrained_one(bert):
    def kappas(**options):
        return numscope.probe(bert, "layers", count=100, periods=5, template="a {n} b", **options).to_frame()["kappa"]

    assert kappas().min() > 90
    assert kappas(untrained=True).max() < 20


def test_the_closing_token_is_neither_the_sentences_end_nor_the_token_after_a_number(bert):
    def layers(read, template):
        return analyse(subject, Options(count=20, periods=(2,), read=read, template=(template,))).figures["layers"]

    subject = open_subject(bert)
    assert layers("end", "a {n} b") == layers("next", "a {n} b")
    with pytest.raises(UserError, match="No token follows the number"):
        layers("next", "a {n}")


def test_the_table_says_that_it_is_of_an_encoder_and_counts_numbers_fused_with_what_follows(bert):
    result = analyse(open_subject(bert), Options(count=20, periods=(2,), template=("a {n}.",)))
    notes = " ".join(result.tables[0].sheet.notes)
    assert "This is an encoder" in notes and "In 2 of the prompts, such as 'a 7.'" in notes


@pytest.mark.parametrize("analysis", ["value", "ablation"])
def test_an_analysis_that_needs_the_next_token_refuses_an_encoder(bert, analysis):
    with pytest.raises(UserError, match=f"--analysis {analysis} needs the next token.* encoder.*--analysis layers"):
        numscope.probe(bert, analysis)


def test_an_encoder_completes_no_prompt(bert):
    subject = open_subject(bert)
    with pytest.raises(UserError, match="needs the next token"):
        subject.complete([subject.encode("a")])


def test_an_encoder_whose_blocks_are_no_single_modules_is_refused(tmp_path):
    with pytest.raises(UserError, match="changes its states between the blocks"):
        open_subject(saved(tmp_path, tiny("XLMModel")))


def test_an_encoders_adapter_is_refused_and_not_ignored(bert, tmp_path):
    from peft import LoraConfig, get_peft_model

    model = transformers.BertForMaskedLM.from_pretrained(bert)
    get_peft_model(model, LoraConfig(target_modules=["query"])).save_pretrained(tmp_path)
    with pytest.raises(UserError, match="adapter of an encoder"):
        open_subject(tmp_path)
