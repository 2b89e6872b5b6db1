from numscope.analyses.comparison.analysis import compare_runs
from numscope.analyses.comparison.tables import emergence_sheet, kappa_sheet, learning_speed_sheet
from numscope.experiment.discovery import find_runs
from support.planted_runs import edit_metrics, write_run


def write_seeds(folder, code, *curves):
    """Each curve has a seed's held-out exact match at 0, 205k and 410k tokens."""
    for seed, curve in enumerate(curves):
        run = write_run(
            folder / f"{code}{seed}", {"data.task": "addition", "seed": seed, "model.number_embedding": code}
        )
        edit_metrics(run, lambda row, curve=curve: row | {"held_out/exact_match": curve[row["step"] // 50]})


def test_codes_are_compared_by_their_tokens_to_an_accuracy_and_their_kappa_is_no_result(tmp_path):
    write_seeds(tmp_path, "fourier", (0, 0.9, 1), (0, 0.6, 0.95), (0, 0.95, 0.97))
    write_seeds(tmp_path, "learned", (0, 0.1, 0.5), (0, 0.1, 0.7), (0, 0.1, 0.2))
    comparison = compare_runs(find_runs([tmp_path]))
    assert not comparison.warnings
    assert [list(line.cells) for line in learning_speed_sheet(comparison).lines] == [
        ["Transformer with a Fourier code", "205k", "205k", "–", "410k"],
        ["3 seeds", "205k", "205k to 410k", "410k to never", ""],
        ["Transformer", "410k", "–", "–", "410k"],
        ["3 seeds", "410k to never", "", "", ""],
    ]
    assert [record["tokens_to_exact/99"] for record in comparison.run_rows()] == [409_600, *[None] * 5]

    assert [(line.cells[0], line.cells[-1]) for line in kappa_sheet(comparison).lines] == [
        ("Transformer with a Fourier code", "by construction"),
        ("Transformer", "both"),
    ]
    assert [line.cells[0] for line in emergence_sheet(comparison).lines] == ["Transformer"]


def test_runs_that_stay_at_chance_get_no_table(tmp_path):
    write_seeds(tmp_path, "random", (0, 0.01, 0.02))
    assert learning_speed_sheet(compare_runs(find_runs([tmp_path]))) is None
