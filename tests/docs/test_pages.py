"""The manual's links lead somewhere, and it matches the code."""

import json
import pkgutil
import re
import runpy
from importlib.util import find_spec

import pytest

import numscope
from numscope.__main__ import COMMANDS
from numscope.experiment.config import DEFAULTS
from support.manual import NOTEBOOK, PAGES, RESULT_SWEEPS, ROOT, anchors, links

TEXTS = {page: page.read_text(encoding="utf-8") for page in PAGES}
MANUAL = "\n".join(TEXTS.values())
CELLS = json.loads(NOTEBOOK.read_bytes())["cells"]
LINKING = {
    **TEXTS,
    **{page: page.read_text(encoding="utf-8") for page in sorted(ROOT.glob("docs/results/**/*.md"))},
    NOTEBOOK: "\n\n".join("".join(cell["source"]) for cell in CELLS if cell["cell_type"] == "markdown"),
}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page, text in LINKING.items():
        for link in (link for link in links(text) if "://" not in link):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(ROOT)}: {link}")
    assert broken == []


def test_the_readme_links_every_page():
    assert {ROOT / link for link in links(TEXTS[ROOT / "README.md"])} >= set(PAGES[1:])


def test_every_sweep_that_a_page_runs_exists_and_none_lies_beside_the_results_unused():
    named = set(re.findall(r"numscope sweep ((?:sweeps|docs)/\S+)", "\n".join(LINKING.values())))
    files = {ROOT / name if name.startswith("docs") else ROOT / "configs" / f"{name}.yaml" for name in named}
    assert [file for file in files if not file.exists()] == []
    assert RESULT_SWEEPS and files >= set(RESULT_SWEEPS)


def test_every_module_that_a_page_runs_exists():
    modules = re.findall(r"python -m ([\w.]+)", "\n".join(LINKING.values()))
    assert modules and [name for name in modules if not find_spec(name)] == []


def test_every_page_that_the_code_cites_exists():
    folders = [*(file.parent for file in ROOT.glob("*/__init__.py")), ROOT / "tests"]
    files = [*ROOT.glob("*.py"), *(f for folder in folders for end in ("py", "yaml") for f in folder.rglob(f"*.{end}"))]
    cited = {page for file in files for page in re.findall(r"docs/[\w/-]+\.md", file.read_text(encoding="utf-8"))}
    assert cited and [page for page in cited if not (ROOT / page).exists()] == []


def test_the_config_reference_is_current():
    written = runpy.run_path(str(ROOT / "docs" / "write_config.py"))["page"]()
    assert TEXTS[ROOT / "docs" / "config.md"] == written, "Run `make docs`."


def test_every_config_key_in_the_manual_exists():
    sections = {key.rpartition(".")[0] for key in DEFAULTS}
    keys = set(re.findall(r"(?:--|`)((?:model|init|data|optim|train|log|checkpoint|wandb)\.[\w.]+)", MANUAL))
    assert keys - DEFAULTS.keys() - sections == {"train.numbers", "train.counts", "train.py"}  # these are files


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_is_listed(command):
    assert f"`{command}`" in TEXTS[ROOT / "docs" / "commands.md"]


def test_the_manual_names_the_whole_python_interface_and_nothing_that_is_missing():
    named = set(re.findall(r"(?<![\w/-])numscope(?:\.\w+)+", MANUAL)) - {"numscope.plugins"}
    assert {f"numscope.{name}" for name in numscope.__all__} <= named
    assert all(pkgutil.resolve_name(name) for name in named)
