"""Each command prints the JSON and writes the files in expected/commands/. stored.py says how to write those again.

The commands run in one folder and are given relative paths, so that the names in their output are the same anywhere.
"""

import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from pinned.stored import RELEASE, assert_as_stored, flags, logged_rows, numscope
from safetensors import safe_open

pytestmark = pytest.mark.slow

# Sentences, times, versions and hardware. The key must still be there, with any value.
SENTENCES = {"notes", "warnings", "caveats", "description", "cause", "facts"}
VARYING = SENTENCES | {"code", "commit", "packages", "hardware", "wandb_id"}
TINY = {
    "model.width": 8,
    "model.heads": 2,
    "model.depth": 1,
    "model.init_std": 0.3,
    "optim.name": "adamw",
    "train.steps": 2,
    "train.batch": 4,
    "train.accelerator": "cpu",
    "log.every_steps": 1,
    "log.held_out_rows": 4,
    "wandb.mode": "disabled",
}
FEW_PERIODS = ["--periods", "2,10", "--shuffles", 39]


def on_fixed_tables(path):
    return {"rel_tol": 1e-5, "abs_tol": 1e-9}


def through_a_network(path):
    """float32 rounds differently on each CPU. κ and p-values count answers, so that moves them in whole steps."""
    if re.search(r"_p(/|$)", path):
        return {"abs_tol": 0.03}
    return {"abs_tol": 2.5} if "kappa" in path else {"rel_tol": 1e-3, "abs_tol": 1e-4}


def normalised(value):
    if isinstance(value, dict):
        return {
            normalised(key): "..." if key in VARYING or str(key).startswith("speed/") else normalised(item)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [normalised(item) for item in value]
    if not isinstance(value, str):
        return value
    # The digest in the name of a gathered analysis is that of its source's absolute path.
    return re.sub(r"-[0-9a-f]{8}(?=\.(?!json|sections))", "-DIGEST", value.replace(f"{Path.cwd()}/", ""))


def printed(*arguments):
    return json.loads(numscope(*arguments, "--json"))


def read_json(file):
    return json.loads(Path(file).read_text(encoding="utf-8"))


def written(folder):
    """The files below a folder, and the columns of those that are CSV. A sweep's copy of the code is left out."""
    files = {file.relative_to(folder).as_posix(): file for file in sorted(Path(folder).rglob("*")) if file.is_file()}
    names = {name for name in files if not re.search(r"^code/|(^|/)(\.|wandb/)", name)}
    tables = {name: files[name].read_text(encoding="utf-8").splitlines() for name in names if name.endswith(".csv")}
    return {
        "files": set(map(normalised, names)),
        "columns": {name: set(next(csv.reader(tables[name]))) for name in sorted(tables)},
    }


def check(name, document, folder=None, tolerance=through_a_network):
    if "files" in document and isinstance(document["files"], list):
        document = document | {"files": set(normalised(document["files"]))}
    found = {"json": normalised(document), **(written(folder) if folder else {})}
    assert_as_stored(f"commands/{name}", found, tolerance)


def copy_of_released_run(name):
    """Commands write into a run's folder, so each gets its own."""
    return shutil.copytree(RELEASE / "run", name)


def run_folder(run):
    config = yaml.safe_load((run / "config.yaml").read_text(encoding="utf-8"))
    records = {name: read_json(run / name) for name in ("run.json", "status.json")}
    records["run.json"]["kernels"] = "..."
    return {"config.yaml": config, **records, "metrics.jsonl": logged_rows(run)}


@pytest.fixture(scope="module", autouse=True)
def inputs(_private_folder_and_environment):
    shutil.copytree(RELEASE / "store", "store")
    shutil.copytree(RELEASE / "checkpoints", "checkpoints")
    numscope("plant", "--numbers", 100, "--documents", 300, "--out", "planted")
    # RandomState, unlike default_rng, promises the same draws in every version of NumPy.
    table, angles = np.random.RandomState(0).normal(size=(100, 6)), 2 * np.pi * np.arange(100) / 10
    table[:, :2] += 4 * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    np.save("table.npy", table)
    words = {"the": table[0] + 1, **{str(n): row for n, row in enumerate(table[:60, ::-1])}}
    lines = [" ".join([word, *(f"{value:.4f}" for value in row)]) + "\n" for word, row in words.items()]
    Path("vectors.txt").write_text("".join(lines), encoding="utf-8")


@pytest.fixture(scope="module")
def addition():
    settings = TINY | {"data.addition.digits": 4, "data.addition.token_digits": 2}
    numscope("train", "laptop/addition-9digit", *flags(settings), "--out", "addition")
    return Path("addition")


@pytest.fixture(scope="module")
def modular():
    settings = TINY | {"model.arch": "mlp-concat", "data.modular.n": 11, "log.analyses": "[manifold --no-pictures]"}
    numscope("train", "laptop/modular-addition", *flags(settings), "--out", "modular")
    return Path("modular")


@pytest.fixture(scope="module")
def sweep_file():
    sweep = {
        "base": "laptop/planted",
        "set": TINY | {"data.store": "planted"},
        "axes": {"data.perturbation": ["none", "unigram"]},
        "seeds": [0],
    }
    Path("controls.yaml").write_text(yaml.safe_dump(sweep), encoding="utf-8")
    return "controls.yaml"


@pytest.fixture(scope="module")
def sweep(sweep_file):
    numscope("sweep", sweep_file, "--jobs", 1, "--out", "sweep")
    return Path("sweep")


def test_prepare_makes_the_stored_store():
    texts = [f"In {1900 + n}, lot {n * 37 % 1000} sold {n * n},{n:03} items at {n}.5 € each." for n in range(60)]
    Path("corpus.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts), encoding="utf-8")
    counts = printed("prepare", "corpus.jsonl", "--vocab", 1200, "--workers", 1, "--verify", "--out", "prepared")
    manifest = read_json("prepared/manifest.json")
    manifest["numscope"] = manifest["source"]["stamp"] = "..."
    check("prepare", {"printed": counts, "manifest.json": manifest}, "prepared")


def test_plant_makes_the_stored_store():
    options = ["--channels", "word", "far", "--frequencies", "peaked", "--numbers", 50, "--documents", 200, "--seed", 1]
    check("plant", printed("plant", *options, "--out", "peaked"), "peaked")


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("text", "laptop/text --data.store store --data.context 16 --data.perturbation unigram+isolate-1 --audit"),
        ("addition", "laptop/addition-9digit"),
        ("modular", "laptop/modular-addition"),
        ("paper", "paper/text"),
    ],
)
def test_inspect_prints_the_stored_sizes_and_batch(name, arguments):
    check(f"inspect-{name}", printed("inspect", *arguments.split(), "--train.batch", 2, "--step", 3))


@pytest.mark.parametrize("task", ["addition", "modular"])
def test_train_writes_the_stored_run(task, request):
    run = request.getfixturevalue(task)
    check(f"train-{task}", run_folder(run), run)


@pytest.mark.parametrize("method", ["frequency", "ppmi", "word2vec"])
def test_baseline_prints_the_stored_metrics(method):
    settings = {"data.store": "planted", "baseline.width": 4, "method": method, "out": method}
    check(f"baseline-{method}", printed("baseline", "laptop/planted", *flags(settings)), method)


def test_probe_of_a_run_prints_the_stored_figures():
    run = copy_of_released_run("probed")
    check("probe-run", printed("probe", run, *FEW_PERIODS), run, on_fixed_tables)


def test_probe_of_every_step_prints_the_stored_figures():
    run = copy_of_released_run("stepped")
    document = printed("probe", run, "--every-step", *FEW_PERIODS, "--out", "steps")
    check("probe-every-step", document, "steps", on_fixed_tables)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("array", ["table.npy"]),
        ("options", ["table.npy", "--periods", 5, "--focus", 5, "--blocks", "--seed", 1]),
        ("vectors", ["vectors.txt", *FEW_PERIODS]),
        ("several", ["table.npy", "checkpoints/gdn.safetensors", "--max-numbers", 100, *FEW_PERIODS]),
    ],
)
def test_probe_of_other_sources_prints_the_stored_figures(name, arguments):
    check(f"probe-{name}", printed("probe", *arguments, "--out", name), name, on_fixed_tables)


@pytest.mark.parametrize(
    ("analysis", "arguments"),
    [
        ("layers", ["--template", "1 {n}", "--count", 100, "--periods", "2,10", "--out", "layers"]),
        ("variability", ["--template", "1 {n}", "--template", "2 3 {n}", "--out", "variability"]),
        ("ablation", ["--periods", 10, "--rows", 4]),  # without --out, into the run's folder
    ],
)
def test_an_analysis_of_a_run_on_text_prints_the_stored_figures(analysis, arguments):
    run = copy_of_released_run(f"{analysis}-run")
    document = printed("probe", run, "--analysis", analysis, *arguments, "--store", "store", "--no-pictures")
    check(f"analysis-{analysis}", document, analysis if "--out" in arguments else run)


def test_the_value_analysis_prints_the_stored_figures(addition):
    options = ["--digits", 4, "--pairs", 100, "--trials", 10, "--skip", "mlp", "--no-pictures", "--out", "value"]
    check("analysis-value", printed("probe", addition, "--analysis", "value", *options), "value")


def test_the_manifold_analysis_of_modular_addition_prints_the_stored_figures(modular):
    document = printed("probe", modular, "--analysis", "manifold", "--no-pictures", "--out", "manifold")
    check("analysis-manifold", document, "manifold")


def test_the_manifold_analysis_of_embeddings_prints_the_stored_figures():
    document = printed("probe", "table.npy", "--analysis", "manifold", "--no-pictures", "--out", "circle")
    check("analysis-manifold-embeddings", document, "circle")


def test_report_on_text_and_addition_prints_the_stored_comparison(addition):
    document = printed("report", copy_of_released_run("text"), addition, "--out", "report")
    assert document["differences"].pop()["what"] == "code"  # whose checksum changes with every edit
    check("report", document, "report")


def test_report_on_modular_addition_prints_the_stored_families(modular):
    check("report-modular", printed("report", modular, "--out", "families"), "families")


def test_a_dry_run_prints_the_stored_sbatch_directives_and_writes_nothing(sweep_file):
    text = numscope("sweep", sweep_file, "--dry-run", "--out", "dry")
    found = {"directives": set(re.findall(r"^#SBATCH (.*)", text, re.MULTILINE))}
    check("sweep-dry-run", found)
    assert not Path("dry").exists()


def test_a_local_sweep_writes_the_stored_folder(sweep):
    check("sweep", read_json(sweep / "sweep.json"), sweep)


def test_status_prints_the_stored_states(sweep):
    check("status", printed("status", sweep))


@pytest.mark.parametrize(("out", "options"), [("weights.safetensors", []), ("llama", ["--store", "store"])])
def test_export_writes_the_stored_tensors(out, options):
    folder = Path(f"export-{Path(out).stem}")
    folder.mkdir()
    document = printed("export", copy_of_released_run(f"{folder}-run"), *options, "--out", folder / out)
    (weights,) = folder.rglob("*.safetensors")
    with safe_open(weights, "numpy") as file:
        tensors = {name: file.get_tensor(name) for name in sorted(file.keys())}
    document["tensors"] = {name: [*array.shape, *array.ravel()[1::7][:3].tolist()] for name, array in tensors.items()}
    check(folder.name, document, folder)
