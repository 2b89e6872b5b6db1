import json

import pytest

from support.records import as_arrow, as_csv, as_jsonl, as_parquet, read, refusal

EXCHANGES = [(f"What is {n} + 12?", f'It is "{n + 12}".') for n in range(9)]
DOCUMENTS = [f"{asked}\n\n{said}" for asked, said in EXCHANGES]


def turns(asked, said, role="role", content="content"):
    return [{role: "user", content: asked}, {role: "assistant", content: said}]


def parts(text):
    return [{"type": "image_url", "image_url": {"url": "42.png"}}, {"type": "text", "text": text}]


def with_a_tool_call(asked, said):
    first, last = turns(asked, said)
    return {"messages": [first, {"role": "assistant", "content": None, "tool_calls": [{"id": "7"}]}, last]}


LAYOUTS = {
    "OpenAI": lambda a, b: {"id": 1, "prompt": a, "messages": turns(a, b)},
    "parts": lambda a, b: {"messages": turns(parts(a), parts(b))},
    "tool call": with_a_tool_call,
    "system apart": lambda a, b: {"messages": [{"role": "user", "content": b}], "system": a},
    "ShareGPT": lambda a, b: {"conversations": turns(a, b, "from", "value")},
    "LMSYS": lambda a, b: {"conversation": turns(a, b), "turns": 2},
    "named speakers": lambda a, b: {"dialogue": [{"speaker": "Ann", "text": a}, {"speaker": "Bo", "text": b}]},
    "reasoning": lambda a, b: {"messages": [{"role": "assistant", "content": b, "reasoning_content": a}]},
    "Gemini": lambda a, b: {"contents": turns([{"text": a}], [{"text": b}], content="parts")},
    "exchanges": lambda a, b: {"conversation": [{"human": a, "assistant": b}]},
    "object of lists": lambda a, b: {"conversations": {"from": ["human", "gpt"], "value": [a, b]}},
    "strings": lambda a, b: {"dialog": [a, b]},
    "JSON in a string": lambda a, b: {"Messages": json.dumps(turns(a, b))},
    "Alpaca": lambda a, b: {"output": b, "input": "", "instruction": a},
    "completion": lambda a, b: {"prompt": turns(a, b)[:1], "completion": turns(a, b)[1:]},
    "question": lambda a, b: {"user": "u-17", "question": a, "answer": b},
}
FILES = {
    "lines.jsonl": as_jsonl,
    "lines.json": as_jsonl,
    "array.json": lambda rows: json.dumps(rows, indent=2),
    "wrapped.json": lambda rows: json.dumps({"data": rows}),
    "a.parquet": as_parquet,
    "a.arrow": as_arrow,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_chat_is_one_document_of_what_was_said_in_every_kind_of_file(layout):
    rows = [LAYOUTS[layout](*exchange) for exchange in EXCHANGES]
    assert {name: read(name, write(rows)) for name, write in FILES.items()} == dict.fromkeys(FILES, DOCUMENTS)


def test_a_chat_may_be_a_bare_list_or_a_cell_that_pandas_wrote():
    chats = [turns(*exchange) for exchange in EXCHANGES]
    assert read("a.jsonl", as_jsonl(chats)) == read("a.json", json.dumps(chats, indent=1)) == DOCUMENTS
    assert read("a.csv", as_csv([{"id": 1, "messages": chat} for chat in chats])) == DOCUMENTS


def test_layouts_may_be_mixed_and_a_prompt_may_come_and_go():
    rows = [{"text": "1"}, {"messages": turns("2", "3")}, {"conversations": turns("4", "5", "from", "value")}]
    assert read("a.jsonl", as_jsonl(rows)) == ["1", "2\n\n3", "4\n\n5"]
    rows = [{"instruction": "1", "output": "2"}, {"instruction": "3", "input": "4", "output": "5"}]
    rows.append({"instruction": "8", "output": 9, "history": [["6", "7"]], "input": None})
    assert read("a.jsonl", as_jsonl(rows)) == ["1\n\n2", "3\n\n4\n\n5", "6\n\n7\n\n8\n\n9"]


def test_what_only_resembles_a_chat_is_read_as_records_and_text():
    mails = [{"from": "ann", "text": "1"}, {"from": "bo", "text": "2"}]
    assert read("a.json", json.dumps({"data": mails})) == ["1", "2"]
    assert read("a.json", json.dumps({"messages": mails}), column="text") == ["1", "2"]
    assert read("a.csv", "dialogue\n[{laughs}] 12\n", column="dialogue") == ["[{laughs}] 12"]


@pytest.mark.parametrize(
    ("column", "layout"),
    [
        ("doc.text", lambda a, b: {"text": "no", "doc": {"id": 3, "text": f"{a}\n\n{b}"}}),
        ("doc.text", lambda a, b: {"doc.text": f"{a}\n\n{b}", "doc": {"text": "no"}}),
        ("body.messages", lambda a, b: {"body": {"messages": turns(a, b)}}),
        ("items", lambda a, b: {"id": 1, "items": turns(a, b, "from", "value")}),
        ("chosen", lambda a, b: {"chosen": turns(a, b), "rejected": turns(a, "no")}),
        ("sections.words", lambda a, b: {"sections": [{"words": a}, {"words": b}]}),
        ("ask,replies.1.text", lambda a, b: {"replies": [{"text": "no"}, {"text": b}], "ask": a}),
        ("paragraphs", lambda a, b: {"paragraphs": [a, b]}),
    ],
)
def test_the_text_column_may_be_nested_a_list_or_several(column, layout):
    rows = [layout(*exchange) for exchange in EXCHANGES]
    found = {name: read(name, write(rows), column=column) for name, write in FILES.items()}
    assert found == dict.fromkeys(FILES, DOCUMENTS)


@pytest.mark.parametrize("name", ["lines.jsonl", "a.parquet"])
@pytest.mark.parametrize(
    ("record", "column"),
    [
        ({"id": 1, "doc": {"text": "a"}}, None),
        ({"id": 1, "items": turns("a", "b")}, None),
        ({"body": {"messages": turns("a", "b")}}, None),
        ({"doc": {"words": "a"}}, "doc.text"),
        ({"conversation": "c-104", "said": "a"}, None),
        ({"messages": [{"role": "user", "says": "a"}]}, None),
        ({"messages": turns(1, 2)}, None),
        ({"text": ["It", "cost", "12"]}, None),
        ({"problem": "a", "solution": "b", "answer": "c"}, None),
    ],
)
def test_a_record_whose_text_is_in_doubt_is_refused(name, record, column):
    assert "--text-column" in refusal(name, FILES[name]([record]), column=column)
