"""The arguments of a command that takes `CONFIG... [--key.sub VALUE]...`."""

import json
import textwrap
from argparse import Namespace

from ..errors import UserError
from ..experiment.config import DEFAULTS, Config
from ..experiment.config_files import key_help, load_config
from ..flags import Parser


class ConfigParser(Parser):
    def __init__(self, command: str, description: str | None) -> None:
        super().__init__(command, description)
        self.add_argument("configs", nargs="+", metavar="CONFIG", help="a YAML file or a bundled name; later ones win")

    def format_help(self) -> str:
        keys = [
            textwrap.fill(f"  --{key:26}{meaning} [{json.dumps(DEFAULTS[key])}]", 110, subsequent_indent=" " * 30)
            for key, meaning in key_help().items()
        ]
        return "\n".join([super().format_help(), "config keys, as --key VALUE [default]:", *keys, ""])

    def parse_with_config(self, arguments: list[str]) -> tuple[Namespace, Config]:
        """Every flag that the command does not know is a key of the config."""
        own, overrides, words = [], {}, iter(arguments)
        for word in words:
            flag, has_value, value = word.partition("=")
            if not flag.startswith("--") or flag in self._option_string_actions:
                own.append(word)
                continue
            if not has_value and (value := next(words, "--")).startswith("--"):
                raise UserError(f"{flag} is no option of {self.prog}; if it is a config key, it needs a value.")
            overrides[flag.removeprefix("--")] = value
        options = self.parse_intermixed_args(own)
        return options, load_config(options.configs, overrides)
