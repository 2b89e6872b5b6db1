"""Reading a user's YAML, within limits on its size and depth.

Every value but null is left as text, and the key that it is given for decides what it means. PyYAML would decide by
the spelling, following YAML 1.1, in which `010` is eight, `1:30` is ninety, `no` is false and `1e-3` is text.
"""

from pathlib import Path
from typing import Any

import yaml

from ..core.formatting import printable
from ..errors import UserError

MOST_BYTES, MOST_VALUES, MOST_LEVELS, LONGEST_KEY = 1 << 20, 100_000, 16, 1024
TAG = "tag:yaml.org,2002:"
TAGS = {TAG + name for name in ("map", "seq", "str", "int", "float", "bool", "null", "timestamp", "value")}


def read_yaml(path: Path) -> dict[str, Any]:
    """Return the mapping in a YAML file, which may be UTF-8 or UTF-16."""
    with path.open("rb") as file:
        content = parse_yaml(file.read(MOST_BYTES + 1), str(path))
    if not isinstance(content, dict):
        raise UserError(f"{path} {'is empty' if content is None else 'is no mapping'}: it needs lines of `key: value`.")
    return content


def parse_yaml(text: bytes | str, name: str) -> Any:
    """Return a YAML document as dicts, lists, text and None. An error begins with `name`."""
    if len(text) > MOST_BYTES:
        raise UserError(
            f"{name} is over {MOST_BYTES >> 20} MiB, the limit for a file of settings. Is it the right one?"
        )
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        return loader.expand(root) if root else None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = f"{error.context}, {error.problem}" if error.problem == "second occurrence" else error.problem
        raise UserError(f"{name}{line}: {printable(problem)[:200]}. Mend its YAML.") from None
    except yaml.YAMLError:
        raise UserError(f"{name} is not text in UTF-8 or UTF-16. Save it as UTF-8.") from None
    except (ValueError, OverflowError) as error:  # PyYAML's scanner lets these out, as for the escape "\U99999999"
        raise UserError(f"{name} is not valid YAML: {error}.") from None


class _Loader(yaml.SafeLoader):
    """A loader that stops at the limits, both while it parses and while it writes out aliases."""

    levels = values = characters = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.levels, self.values = self.levels + 1, self.values + 1
        if self.levels > MOST_LEVELS:
            raise _error(self.peek_event(), f"it is nested over {MOST_LEVELS} levels deep")
        if self.values > MOST_VALUES:
            raise _error(self.peek_event(), f"it has over {MOST_VALUES:,} keys and values")
        node = super().compose_node(parent, index)
        self.levels -= 1
        return node

    def expand(self, node: yaml.Node, parents: tuple[yaml.Node, ...] = (), key_length: int = 0) -> Any:
        """Return a node's value. `key_length` is that of the dotted key which leads to it."""
        self.characters += 1 + (len(node.value) if isinstance(node, yaml.ScalarNode) else 0)
        if node in parents:
            raise _error(node, "an alias refers to the value that contains it")
        if self.characters > 2 * MOST_BYTES or len(parents) >= MOST_LEVELS:
            raise _error(node, f"its aliases expand to over {MOST_BYTES >> 19} MiB or {MOST_LEVELS} levels")
        if node.tag not in TAGS:
            raise _error(node, f"the tag {node.tag.replace(TAG, '!!')} is not supported")
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag == TAG + "null" else node.value
        if isinstance(node, yaml.SequenceNode):
            return [self.expand(item, (*parents, node), key_length) for item in node.value]

        merged, own = dict[str, Any](), dict[str, Any]()
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _error(key, "a key must be a name, and not a list or a mapping")
            if key.value in own:
                raise _error(key, f"{key.value} is given twice")
            if key_length + len(key.value) > LONGEST_KEY:
                raise _error(key, f"a key is over {LONGEST_KEY:,} characters long")
            self.characters += len(key.value)
            own[key.value] = content = self.expand(value, (*parents, node), key_length + len(key.value))
            if key.tag == TAG + "merge":
                for mapping in reversed(content if isinstance(content, list) else [content]):  # the first one wins
                    if not isinstance(mapping, dict):
                        raise _error(key, "<< takes a mapping, or a list of mappings")
                    merged |= mapping
        return merged | {key: value for key, value in own.items() if key != "<<"}


def _error(place: Any, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=place.start_mark)
