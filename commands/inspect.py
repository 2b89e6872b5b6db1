"""Show a config's sizes and the batch of a step, before and after its control. Nothing is trained or written.

With --audit, measure on the store what the control kept and removed.
"""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

from rich.text import Text

from ..core import formatting
from ..core.terminal import print_json, stdout
from ..data.audit import TOKENS, Audit, Information, Measures, audit
from ..data.batch import IGNORE, Batch
from ..data.text import TextTask
from ..data.vocabulary import Vocabulary
from ..errors import UserError
from ..experiment.config_files import warn_of_ignored_keys
from ..experiment.parsing import parsed
from ..reports.sheets import Line, Sheet, print_sheet
from .configuring import ConfigParser

TOKENS_SHOWN = 256

# The marks are rare in text, and need no colour, so they survive a pipe.
MARKS, PLAIN_MARKS = ("⟨", "⟩", "┃", "→", "…"), ("<", ">", "|", "->", "...")

AUDIT_NOTES = (
    "Information is in bits, among pairs that share a segment. Small samples show information where there "
    "is none: compare each figure with the shuffled one under it.",
    "The distance of frequencies is total variation, from those that data.sampling gives. "
    "Independent draws give that much by chance.",
)


def main(arguments: list[str]) -> None:
    parser = ConfigParser("inspect", __doc__)
    parser.add_argument("--step", type=int, default=0, metavar="N", help="the step whose batch is shown (default: 0)")
    parser.add_argument("--rows", type=int, default=2, metavar="N", help="the rows to show (default: 2); JSON has all")
    parser.add_argument("--audit", action="store_true", help="measure what the control kept and removed")
    parser.add_argument("--audit-tokens", metavar="N", help=f"the tokens to audit, up to an epoch (default: {TOKENS})")
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    options, config = parser.parse_with_config(arguments)
    options.audit_tokens = parsed("--audit-tokens", options.audit_tokens, int | None)
    if not 0 <= options.step < min(2**48, 2**63 // config.tokens_per_step - 1):
        parser.error(f"--step counts from 0, and cannot be {options.step}")
    for flag, value in (("--rows", options.rows), ("--audit-tokens", options.audit_tokens)):
        if value is not None and value < 1:
            parser.error(f"{flag} must be at least 1, not {value}")

    from ..experiment.model_state import Plan

    plan = Plan.of(config)
    warn_of_ignored_keys([config])
    task, audited = plan.task, None
    if options.audit or options.audit_tokens:
        if not isinstance(task, TextTask):
            raise UserError("An audit measures text. Give a config for text, and --data.store STORE.")
        audited = audit(task, options.audit_tokens or TOKENS)
    batch = task.batch(options.step) if task else None
    document: dict[str, Any] = {
        "parameters": asdict(plan.parameters),
        "matched": {arch: asdict(count) for arch, count in plan.matched().items()},
        "vocabulary": len(plan.vocabulary),
        "steps": config.steps,
        "tokens": config.steps * config.tokens_per_step,
        "number_ids": plan.vocabulary.number_ids,
        "digit_ids": plan.vocabulary.digit_ids,
        "batch": batch and vars(batch),
        "audit": audited and audited.to_dict(),
    }
    if options.json:
        print_json(document)
        return

    for arch, count in document["matched"].items():
        mark = "*" if arch == config.model.arch else " "
        stdout.print(
            f"{mark} {arch:14}{count['total']:>13,} parameters,{count['non_embedding']:>13,} without embeddings",
            soft_wrap=True,
        )
    stdout.print(f"{config.steps:,} steps of {config.train.batch} rows of {config.data.context} tokens\n")
    if batch is None:
        stdout.print("These sizes are with Llama-3's vocabulary. To see a batch, give --data.store STORE.")
        return
    versions = {"": batch}
    if isinstance(task, TextTask) and task.perturbation:
        versions = {"original": task.original(options.step), str(task.perturbation): batch}
    stdout.print(f"Step {options.step:,} has {batch.label_count:,} labels.")
    print_rows(versions, plan.vocabulary, options.rows)
    if audited:
        stdout.print()
        print_sheet(audit_sheet(audited))
    elif len(versions) > 1:
        stdout.print("\nAdd --audit to measure what the control kept and removed.")


def print_rows(versions: Mapping[str, Batch], vocabulary: Vocabulary, rows: int) -> None:
    """Print the first rows of a batch in each of its versions, such as before and after a control."""
    marks = MARKS if stdout.encoding.startswith("utf") else PLAIN_MARKS
    opening, closing, cut, arrow, more = marks

    def token(id_: int) -> Text:
        piece = formatting.printable(vocabulary.pieces[id_])
        piece = piece.encode(stdout.encoding, "backslashreplace").decode(stdout.encoding)
        if not vocabulary.is_digits[id_]:
            return Text(piece)
        digits = piece.lstrip(" ")
        return Text.assemble(piece.removesuffix(digits), (f"{opening}{digits}{closing}", "bold cyan"))

    def marked(batch: Batch, row: int) -> Text:
        text, segments = Text(), batch.segments[row]
        for position, id_ in enumerate(batch.tokens[row, :TOKENS_SHOWN]):
            if position and segments[position] != segments[position - 1]:
                text.append(cut, "bold red")
            text.append(token(id_))
        if len(segments) > TOKENS_SHOWN:
            return text.append(f" {more}", "dim")
        if (last := batch.labels[row, -1]) != IGNORE:
            text.append(f" {arrow}", "dim").append(token(last))
        return text

    stdout.print(
        f"{opening}12{closing} is a number token, {cut} a cut, and {arrow} the row's last label.", soft_wrap=True
    )
    for row in range(min(rows, *map(len, versions.values()))):
        for name, batch in versions.items():
            stdout.print(f"\nRow {row}{name and ', '}{name}", style="bold")
            stdout.print(marked(batch, row), soft_wrap=True)


def audit_sheet(audit: Audit) -> Sheet:
    sides = {"original": audit.before}
    if audit.perturbation != "none":
        sides[audit.perturbation] = audit.after

    def line(name: str, cell: Callable[[Measures], str], aside: bool = False) -> Line:
        return Line([name, *map(cell, sides.values())], aside)

    def changed(name: str, share: float) -> Line:
        return line(name, lambda side: f"{share if side is audit.after else 0:.1%}")

    def information(name: str, of: Callable[[Measures], Information]) -> list[Line]:
        return [
            line(f"information, {name}", lambda side: formatting.fixed(of(side).bits, 3)),
            line("shuffled", lambda side: formatting.fixed(of(side).shuffled, 3), aside=True),
            line("pairs", lambda side: f"{of(side).pairs:,}", aside=True),
        ]

    def with_word(offset: int) -> list[Line]:
        name = f"word {abs(offset)} {'before' if offset < 0 else 'after'}"
        return information(name, lambda side: side.words[offset])

    lines = [
        changed("numbers changed", audit.numbers_changed),
        changed("other tokens changed", audit.other_tokens_changed),
        line("distance of number frequencies", lambda side: formatting.fixed(side.frequency_distance, 3)),
        line("independent draws", lambda _: formatting.fixed(audit.frequency_noise, 3), aside=True),
        *(each for offset in audit.before.words for each in with_word(offset)),
        *information("next number", lambda side: side.next_number),
        line("numbers in a segment, mean", lambda side: formatting.fixed(side.mean_numbers_in_segment, 2)),
        line("most", lambda side: f"{side.most_numbers_in_segment:,}", aside=True),
        line("tokens in a segment, mean", lambda side: formatting.fixed(side.mean_tokens_in_segment)),
        line("labels dropped", lambda side: f"{side.labels_dropped:.1%}"),
        line("of those that are numbers", lambda side: f"{side.number_labels_dropped:.1%}", aside=True),
    ]
    title = f"{formatting.count(audit.tokens)} tokens, {formatting.count(audit.number_tokens)} numbers"
    return Sheet([title, *sides], lines, AUDIT_NOTES)
