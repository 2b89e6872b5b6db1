"""The arguments of a command that takes `CONFIG... [--key.sub VALUE]...`."""

import json
import textwrap
from argparse import Namespace
from collections.abc import Mapping
from functools import partial
from typing import Any

from ..core.flags import Parser
from ..experiment.config import DEFAULTS, Config
from ..experiment.config_files import key_help, load_config


class ConfigParser(Parser):
    """A parser that takes config files, and whose --help lists the config keys."""

    def __init__(self, command: str, description: str | None, keys: Mapping[str, str] | None = None) -> None:
        """`keys` are the keys to list and their descriptions. The default is every key of a run."""
        super().__init__(command, description)
        self.add_argument("configs", nargs="+", metavar="CONFIG", help="a YAML file or a bundled name; later ones win")
        self.keys = keys

    def format_help(self) -> str:
        keys = self.keys or with_defaults(key_help(), DEFAULTS)
        column = max(map(len, keys)) + len("  --  ")
        fill = partial(textwrap.fill, width=110, subsequent_indent=" " * column, break_on_hyphens=False)
        lines = [fill(text, initial_indent=f"  --{key}".ljust(column)) for key, text in keys.items()]
        return "\n".join([super().format_help(), "config keys, as --key VALUE [default]:", *lines, ""])

    def parse_with_config(self, arguments: list[str]) -> tuple[Namespace, Config]:
        """Return the command's own options, and the config that its files and its other flags describe."""
        options, overrides = self.parse_with_keys(arguments)
        return options, load_config(options.configs, overrides)


def with_defaults(descriptions: Mapping[str, str], defaults: Mapping[str, Any]) -> dict[str, str]:
    """Return the description of each key in `defaults`, followed by its default in brackets."""
    return {key: f"{descriptions[key]} [{json.dumps(default)}]" for key, default in defaults.items()}
