"""The rule for overwriting, and printing a table."""

import pytest

from numscope.core.terminal import stdout
from numscope.errors import UserError
from numscope.reports.output import PAGE, Report, print_summary, write_report
from numscope.reports.page import Page, Section, latex_of, markdown_of
from numscope.reports.sheets import Column, Line, Sheet, decimals, print_sheet, to_csv, with_interval

KINDS = {"comparison": {}, "probe": {"json_name": "embeddings.json"}}


def write(folder, files, kind="comparison"):
    page = Page("A title", files=files)
    write_report(Report(kind, {"format": 1}, [], lambda: page, folder / PAGE, **KINDS[kind]))
    return {file.name: file.read_text() for file in folder.glob("*.csv")}


@pytest.mark.parametrize("kind", KINDS)
def test_a_later_report_replaces_and_removes_only_files_that_are_as_the_earlier_one_left_them(tmp_path, kind, caplog):
    write(tmp_path, dict.fromkeys(["same.csv", "stale.csv", "edited.csv", "stale-edited.csv"], "first"), kind)
    users = dict.fromkeys(["edited.csv", "stale-edited.csv", "made.csv"], "mine")
    for name, text in users.items():
        (tmp_path / name).write_text(text)
    for text in ("second", "third"):
        files = dict.fromkeys(["same.csv", "edited.csv", "made.csv"], text)
        assert write(tmp_path, files, kind) == users | {"same.csv": text}
    assert "edited.csv is not as numscope wrote it" in caplog.text


def test_a_page_of_the_other_kind_stays(tmp_path):
    write(tmp_path, {"table.csv": "first"})
    with pytest.raises(UserError, match="not a numscope probe report"):
        write(tmp_path, {"table.csv": "second"}, "probe")


def test_a_page_shows_an_svg_that_is_given_as_text(tmp_path):
    page = Page("A title", sections=[Section("Mine", picture='<svg width="100pt"></svg>')])
    html = write_report(Report("probe", {}, [], lambda: page, tmp_path / PAGE))[0].read_text("utf-8")
    assert 'style="--width: 200px" alt="Mine" src="data:image/svg+xml;base64,PHN2Z' in html


def test_a_wide_table_breaks_its_header_to_fit_the_terminal(capsys, monkeypatch):
    monkeypatch.setattr(stdout, "_width", 80)
    header = ["", "loss", "exact %", "spike", "promin.", "κ mod 2", "κ mod 5", "κ mod 10", "verdict"]
    cells = ["Gated DeltaNet, AdamW", "1.206", "42.9", "23.2", "12.25", "-7.6", "±59.7", "100.0", "geometric*"]
    print_sheet(Sheet(header, [Line(cells)]))
    printed = capsys.readouterr().out
    assert max(map(len, printed.splitlines())) <= 80 and set(cells[1:]) <= set(printed.split())


def test_one_set_of_rows_gives_the_table_and_the_csv():
    rows = [
        {"layer": 0, "r2": None, "share": 0.5, "mlp": None},
        {"layer": 1, "r2": {"value": 0.523, "low": 0.41, "high": 0.6}, "mlp": None},
    ]
    columns = [
        Column("layer", "layer"),
        Column("R²", "r2", with_interval(2)),
        Column("low", "r2.low"),
        Column("%", "share", decimals(0, scale=100), note="A share."),
        Column("MLP", "mlp", optional=True, note="Not shown."),
    ]
    sheet = Sheet.of(rows, columns)
    assert (sheet.header, sheet.notes) == (["layer", "R²", "low", "%"], ["A share."])
    assert [line.cells for line in sheet.lines] == [["0", "–", "–", "50"], ["1", "0.52 [0.41, 0.60]", "0.41", ""]]
    assert to_csv(rows) == "layer,share,mlp,r2.value,r2.low,r2.high\n0,0.5,,,,\n1,,,0.523,0.41,0.6\n"


def test_every_form_spells_out_what_cannot_be_printed(tmp_path, capsys):
    name = "a\x1b[2J\udcff\nforged"
    sections = [Section(name, name, Sheet([name, "x"], [Line([name, name])], [name]), facts={name: name})]
    report = Report("probe", {}, sections, lambda: Page(name, sections=sections), tmp_path / PAGE, warnings=[name])
    print_summary(report)
    page, table = write_report(report)[0].read_text("utf-8"), to_csv([{"name": name}])
    for text in (capsys.readouterr().out, page, table, markdown_of(sections), latex_of(sections)):
        assert "udcff" in text and not any(raw in text for raw in ("\x1b", "\udcff", "\nforged"))


def test_a_long_verdict_moves_into_the_notes_only_if_its_row_would_not_fit_on_one_line(capsys, monkeypatch):
    verdicts = {"Gated DeltaNet, AdamW": "spectral, undecided", "LSTM, depth 12": "spectral, some learned no context"}
    sheet = Sheet(["", "κ", "verdict"], [Line([name, "9", verdict]) for name, verdict in verdicts.items()])
    printed = {}
    for width in (58, 59):
        monkeypatch.setattr(stdout, "_width", width)
        print_sheet(sheet)
        printed[width] = capsys.readouterr().out.splitlines()[2:]
    first = "Gated DeltaNet, AdamW  9  spectral, undecided"
    assert printed[58] == [first, "LSTM, depth 12         9  see (1)", "", "(1) spectral, some learned no context"]
    assert printed[59] == [first, "LSTM, depth 12         9  spectral, some learned no context"]


def test_latex_has_commands_for_the_symbols_of_the_analyses_since_pdflatex_stops_at_them():
    assert latex_of([Section("", sheet=Sheet(["α", "ρ", "with δ %", "|Δ√n|"], [], ["V ∝ n"]))]).isascii()
