import pytest

from numscope.data.prepare.staging import keep_number_rich
from numscope.data.tokenizer import load_tokenizer
from support.stores import small_tokenizer


@pytest.mark.parametrize(
    ("text", "share", "kept"),
    [
        ("In 12.", 0.25, "In 12."),  # In| |12|.
        ("In 12.", 0.26, ""),
        ("In 1912", 0.5, "In 1912"),  # In| |191|2
        ("007", 1, "007"),
        ("٣ ３ ²", 0.01, ""),
        ("12\nwords\n34", 1, "12\n34"),
        ("\r\n12\r\n\r\nwords\r\n \r\n34\r", 1, "12\n34"),
        ("<|end_of_text|>1\n2", 0.5, "2"),
    ],
)
def test_a_paragraph_is_kept_if_it_has_at_least_the_share(text, share, kept):
    assert keep_number_rich(["5", text, "none", "6"], load_tokenizer("llama3"), share) == ["5", kept, "", "6"]


def test_the_share_is_in_the_stores_own_tokens(tmp_path):
    tokenizer = load_tokenizer(str(small_tokenizer(tmp_path / "tokenizer.json")))
    assert keep_number_rich(["a 12\nthe 12"], tokenizer, 0.5) == ["a 12"]  # a| 12, and t|h|e| 12
    assert keep_number_rich(["no digit"], tokenizer, 0.5) == [""]
