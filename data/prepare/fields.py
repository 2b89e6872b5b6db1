"""Finding a record's text: in one field, in a nested one, in a chat, or in a prompt and its answer.

A record with several texts becomes one document, with a blank line between them. The speakers' names, tool calls
and pictures of a chat are left out: a model should see no token that is there only because of the file's layout.
"""

import ast
import json
import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any

from ...errors import UserError

# Names of fields, in any case. Without a field `text`, one of USUAL will do, then a chat, then prompts with an answer.
USUAL = ("content", "contents", "raw_content", "body", "document", "article")
CHATS = ("messages", "conversations", "conversation", "chat", "dialog", "dialogue", "turns")
SYSTEM = ("system", "system_prompt")
PROMPTS = ("history", "instruction", "context", "input", "prompt", "question", "query", "problem", "human")
ANSWERS = ("output", "response", "completion", "answer", "solution", "assistant", "gpt", "bot")

# Names of fields within one turn of a chat.
SPEAKERS = ("role", "from", "speaker")
ROLES = ("system", "developer", "user", "human", "assistant", "gpt", "model")  # what SPEAKERS hold
REASONING = ("reasoning_content", "reasoning", "thinking")
CONTENTS = ("content", "value", "text", "parts", "message", "utterance")
TOOL_CALLS = ("tool_calls", "function_call", "call_id")

BETWEEN_TEXTS = "\n\n"

Field = tuple[str, ...]
"""The path to a value: `("doc", "text")` is what --text-column calls `doc.text`."""

logger = logging.getLogger(__name__)


class BadRecord(Exception):
    """Why one record has no text. The next can still be read, so `--skip-bad` leaves this one out."""


@dataclass
class TextFinder:
    """Finds the text in each record of one file. The first record that has a text decides which field holds it."""

    file: str
    wanted: str | None
    """The value of --text-column."""
    first: tuple[Field, ...] = ()

    def fields(self, names: Iterable[str]) -> tuple[Field, ...]:
        """Return the fields to read from a record with these names, or () if it lacks them."""
        found = text_fields(names := tuple(names), self.wanted)
        if found and not self.first:
            self.first = found
            if not self.wanted and _plain(found[-1][0]) != "text":
                logger.info("%s: reading %s.", self.file, _listed(field[0] for field in found))
        # A system prompt or an `input` may come and go, and a mixture has chats among its texts.
        if not self.first or (found and (found[-1] == self.first[-1] or _is_chat(found) or _is_chat(self.first))):
            return found
        return self.first if all(field[0] in names for field in self.first) else ()

    def columns(self, names: list[str]) -> list[str]:
        """Return those of a table's columns that hold its text."""
        if not (fields := self.fields(names)):
            raise UserError(f"{self.file}: {self.missing(names)}")
        return list(dict.fromkeys(field[0] for field in fields))

    def text(self, record: Any) -> str | BadRecord:
        """Return the text of a record, which is an object, a bare string, or a bare list of turns."""
        match self.first, record:
            case [[name]], dict() if isinstance(text := record.get(name), str) and not _is_chat(self.first):
                return text  # the usual case, and the one thread that reads sets the pace of all the workers
        try:
            if isinstance(record, list) and not _is_turns(record):
                return BadRecord("this array is neither a chat nor an object. Only a .json file may list its records.")
            if not isinstance(record, dict):
                return BETWEEN_TEXTS.join(_texts(record, "the text", may_be_list=False))
            if not (fields := self.fields(record)):
                return self.missing(record)
            texts = (text for field in fields for text in self._read(record, field, fields))
            return BETWEEN_TEXTS.join(filter(None, texts))
        except BadRecord as bad:
            return bad

    def missing(self, names: Iterable[str]) -> BadRecord:
        """Say that no text was found among these names."""
        sought = ".".join(self.first[-1]) if self.first else self.wanted or "text"
        return BadRecord(
            f"no single column {sought!r} among {_listed(names)}. "
            "--text-column names another, a nested one (doc.text) or several (title,body)."
        )

    def unwrap(self, value: Any) -> list[Any] | None:
        """Return the records inside `{"data": [...]}`, or None if the value is itself a record."""
        if not isinstance(value, dict) or text_fields(tuple(value), self.wanted or "text"):
            return None
        lists = [(name, item) for name, item in value.items() if isinstance(item, list) and item]
        if len(lists) != 1 or not isinstance(lists[0][1][0], dict):
            return None
        ((name, items),) = lists
        has_speakers = _plain(name) in CHATS and _find(items[0], SPEAKERS)
        if not self.wanted and (has_speakers or _is_turns(items)):
            return None
        outer, inner = text_fields(tuple(value), self.wanted), text_fields(tuple(items[0]), self.wanted)
        if not outer or (outer == ((name,),) and len(inner) == 1):
            return items
        if inner and outer[-1] != (name,):
            raise UserError(
                f"{self.file}: the text could be {outer[-1][0]!r}, or {inner[-1][0]!r} of the records inside. "
                "Give --text-column."
            )
        return None

    def _read(self, record: dict[str, Any], field: Field, fields: tuple[Field, ...]) -> Iterator[str]:
        """Yield the texts of one of `fields`. Where there are several, a prompt may be null, and an answer a number."""
        name, is_prompt = ".".join(field), field != fields[-1]
        for value in _descend(record, field):
            if value == "" or (value is None and is_prompt):
                continue
            if len(fields) > 1 and type(value) in (int, float):
                yield str(value)
            elif _plain(field[-1]) in CHATS and (chat := _as_chat(value)) is not None:
                yield from _turns(chat)
            elif _plain(field[-1]) in CHATS and not self.wanted:
                raise BadRecord(f"{name!r} is {_shown(value)}, not a chat. Name the text with --text-column.")
            else:
                yield from _texts(value, repr(name), may_be_list=is_prompt or bool(self.wanted))


@lru_cache(maxsize=64)
def text_fields(names: tuple[str, ...], wanted: str | None) -> tuple[Field, ...]:
    """Return the fields that hold the text, in reading order, or () unless the names leave just one choice."""
    if wanted:
        for choice in ([wanted], wanted.split(",")):  # a name may itself have a comma or a dot
            fields = tuple(_match(names, [name]) or _match(names, name.split(".")) for name in choice)
            if all(fields):
                return fields
        return ()

    def among(*choices: str) -> tuple[Field, ...]:
        return tuple((name,) for choice in choices for name in names if _plain(name) == choice)

    if found := among("text") or among(*USUAL):
        return found if len(found) == 1 else ()
    if found := among(*CHATS):
        return among(*SYSTEM) + found[:1]
    if len(answers := among(*ANSWERS)) == 1 and (prompts := among(*PROMPTS) or among("user")):  # often just a name
        return among(*SYSTEM) + prompts + answers
    return ()


def _is_turns(value: Any) -> bool:
    """Return True if the value is a list that begins with a turn in one of the usual ROLES."""
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and any(_plain(first[name]) in ROLES for name in _find(first, SPEAKERS))


def _descend(value: Any, path: Field) -> Iterator[Any]:
    """Yield what lies at a path. In a list, a number picks one item, and a name goes into every item."""
    if not path:
        yield value
    elif isinstance(value, dict) and (found := _match(tuple(value), path[:1])):
        yield from _descend(value[found[0]], path[1:])
    elif isinstance(value, list) and not path[0].isdecimal():
        for item in value:
            yield from _descend(item, path)
    elif isinstance(value, list) and int(path[0]) < len(value):
        yield from _descend(value[int(path[0])], path[1:])
    else:
        raise BadRecord(f"there is no {path[0]!r} in {_shown(value)}. Check --text-column.")


def _texts(value: Any, name: str, may_be_list: bool) -> Iterator[str]:
    """Yield a field's text. A list of bare strings may be words or labels, so it is read only on request."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, bytes):
        yield value.decode(errors="surrogateescape")  # the reader refuses what is not UTF-8
    elif isinstance(value, list) and (may_be_list or (value and isinstance(value[0], dict))):
        yield from _turns(value)
    else:
        raise BadRecord(f"{name} is {_shown(value)}, not a string. Mend the record, or give --text-column.")


def _as_chat(value: Any) -> list[Any] | None:
    """Return a chat's turns. A CSV cell holds them as JSON, or as Python prints them if pandas wrote it."""
    if isinstance(value, str) and re.match(r"""\s*\[\s*(\{\s*["']|\]\s*$)""", value):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, MemoryError):
                return list(parse(value.strip()))
        raise BadRecord(f"the chat {_shown(value)} is neither JSON nor a Python list. Mend the record.")
    # The datasets library turns a list of objects into one object of lists.
    return value if isinstance(value, list) else [value] if isinstance(value, dict) else None


def _turns(turns: list[Any]) -> Iterator[str]:
    for number, turn in enumerate(turns, 1):
        if not isinstance(turn, dict) or _find(turn, CONTENTS):
            yield from _content(turn, number)
        elif exchange := text_fields(tuple(turn), None):
            yield from _content([turn[name] for name, *_ in exchange], number)
        elif not _find(turn, TOOL_CALLS):
            raise BadRecord(
                f"turn {number} has no 'content', only {_listed(turn)}. Name its text, as in --text-column chat.body."
            )


def _content(value: Any, turn: int) -> Iterator[str]:
    """Yield the text of one turn, which is a string or a list of parts. A part without text is passed over."""
    if isinstance(value, list):
        for part in value:
            if not isinstance(part, dict) or _find(part, CONTENTS + REASONING):
                yield from _content(part, turn)
    elif isinstance(value, dict) and _find(value, CONTENTS + REASONING):
        for choices in (REASONING, CONTENTS):  # exports often hold one text under two names
            found = [value[name] for name in _find(value, choices) if value[name] is not None]
            yield from _content(found[0] if found else None, turn)
    elif value is not None:
        yield from _texts(value, f"turn {turn}", may_be_list=False)


def _match(names: tuple[str, ...], path: Iterable[str]) -> Field:
    """Return the path with its first step spelt as in `names`, or () unless exactly one name fits."""
    first, *rest = path
    found = [name for name in names if name == first] or [name for name in names if _plain(name) == _plain(first)]
    return (found[0], *rest) if len(found) == 1 else ()


def _find(record: Mapping[Any, Any], choices: tuple[str, ...]) -> list[str]:
    """Return those of a record's names that are among `choices`, in the order of `choices`."""
    names = {_plain(name): name for name in record}
    return [names[choice] for choice in choices if choice in names]


def _is_chat(fields: tuple[Field, ...]) -> bool:
    return _plain(fields[-1][-1]) in CHATS


def _plain(name: object) -> str:
    return str(name).strip().lower()


def _listed(names: Iterable[object]) -> str:
    return ", ".join(repr(str(name)[:40]) for name in islice(names, 20)) or "nothing"


def _shown(value: Any) -> str:
    return "null" if value is None else f"{value!r:.40}"
