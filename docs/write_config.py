"""Write docs/config.md from the docstrings of the config's dataclasses. `make docs` runs this."""

import json
from pathlib import Path

from numscope.experiment.config import DEFAULTS, is_operational
from numscope.experiment.config_files import key_help

PAGE = Path(__file__).with_name("config.md")
INTRODUCTION = """# Config keys

<!-- Written by `make docs`. Edit the docstrings instead. -->

Set a key in YAML, or as a flag such as `--model.arch gdn`. The defaults are in brackets, and bundled configs
override them. † marks a key that changes a result by rounding at most, so it may change when a run resumes.
"""


def page() -> str:
    lines, descriptions = [INTRODUCTION], key_help()
    sections: dict[str, list[str]] = {}
    for key in DEFAULTS:
        sections.setdefault(key.rpartition(".")[0], []).append(key)
    for section, keys in sections.items():
        if section:
            lines.append(f"\n## {section}\n")
        for key in keys:
            default = json.dumps(DEFAULTS[key]).strip('"')
            lines.append(f"- **`{key}`**{'†' * is_operational(key)} (`{default}`): {descriptions[key]}")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
