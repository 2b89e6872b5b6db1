"""Turn text into a token store. Repeating a command resumes it, or finds it done.

  numscope prepare articles.jsonl.gz --out stores/articles --vocab 4096
  numscope prepare hf://datasets/HuggingFaceFW/fineweb-edu/sample/10BT --out stores/fineweb-edu
  numscope prepare crawl/ --out stores/numbers --min-number-share 0.05 --max-tokens 4e7
  numscope prepare articles.jsonl.gz --out stores/aligned --digits right-3

Reads .txt, .md, .jsonl, .json, .csv, .tsv, .parquet and .arrow, also compressed. A chat, or a prompt with
its answer, is one document. A record may have up to 16,777,216 characters.
"""

import os
from pathlib import Path
from typing import Any

from ..core.flags import Parser
from ..core.terminal import print_json


def main(arguments: list[str]) -> None:
    parser = Parser("prepare", __doc__)
    add = parser.add_argument
    add(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="files, folders, patterns, or hf://datasets/OWNER/NAME[@REVISION][/PATH]",
    )
    add("--out", required=True, type=Path, metavar="STORE", help="the store's folder")
    add(
        "--vocab",
        type=int,
        metavar="K",
        help="keep K tokens in all: every digit token, and the commonest others",
    )
    add("--max-tokens", metavar="N", help="stop once N tokens are kept, such as 4e7, and fetch no further file")
    add(
        "--min-number-share",
        type=float,
        default=0.0,
        metavar="SHARE",
        help="keep the paragraphs (lines) of which at least this share is number tokens, such as 0.05",
    )
    add(
        "--held-out",
        type=float,
        metavar="SHARE",
        help="share of the tokens (default: 0.05, at most 10M tokens)",
    )
    add(
        "--tokenizer",
        default="llama3",
        metavar="NAME",
        help="a Hugging Face model's name, tokenizer.json or folder (default: llama3)",
    )
    add(
        "--digits",
        metavar="GROUPING",
        help="how 1234567 is cut: left-3 (123|456|7, Llama-3's own), right-3 (1|234|567), left-2 or single",
    )
    add("--subset", metavar="NAME", help="the configuration of a dataset on the hub, such as sample-10BT")
    add(
        "--text-column",
        metavar="NAME",
        help="the field that holds the text, as in body, doc.text or title,body (default: text, or a chat)",
    )
    add(
        "--encoding",
        default="utf-8",
        metavar="NAME",
        help="of files without a byte-order mark (default: utf-8)",
    )
    add("--skip-bad", action="store_true", help="leave out bad records, and count them")
    add("--workers", type=int, metavar="N", help="threads that tokenize (default: one a core)")
    add("--no-disk-check", action="store_true", help="start even if the disk looks too small")
    add(
        "--verify",
        action="store_true",
        help="check even the large files that were not written to since their last check",
    )
    add("--json", action="store_true", help="print the counts as JSON")
    options = vars(parser.parse_intermixed_args(arguments))
    out, workers, no_disk_check, verify, as_json = map(
        options.pop, ("out", "workers", "no_disk_check", "verify", "json")
    )

    from ..data.prepare import Recipe, prepare, summary
    from ..experiment.parsing import parsed

    if options["max_tokens"] is not None:
        options["max_tokens"] = parsed("--max-tokens", options["max_tokens"], int)
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # our workers are the only threads, so --workers holds
    store = prepare(Recipe(**options), out.expanduser(), workers, check_disk=not no_disk_check)
    if verify:
        store.verify()
    (print_json if as_json else _print_table)(summary(store))


def _print_table(counts: dict[str, Any]) -> None:
    print(f"{'':10}{'documents':>14}{'tokens':>17}{'number tokens':>16}")
    for name, row in (("train", counts["train"]), ("held out", counts["held_out"]), ("total", counts)):
        print(f"{name:10}{row['documents']:14,}{row['tokens']:17,}{row['number_tokens']:16,}")
    unknown = f"; {counts['unknown_share']:.1%} of the text is unknown" if counts["unknown_share"] else ""
    print(f"\nVocabulary: {counts['vocab']:,} tokens, with {counts['numbers']:,} numbers{unknown}.")
    if counts["skipped_records"] or counts["empty_records"]:
        print(f"Records left out: {counts['skipped_records']:,} bad, {counts['empty_records']:,} empty.")
    if read := counts["read"]:
        end = "--max-tokens" if read["stopped_at_max_tokens"] else "the end of the text"
        print(f"Documents read: {read['documents']:,}, up to {end}.")
        if share := counts["min_number_share"]:
            kept = 100 * read["kept_characters"] / read["characters"]
            print(f"Kept by --min-number-share {share:g}: {kept:.3g}% of their characters.")
    if digits := counts["digits"]:
        print(f"Digits: {digits}.")
        if read:
            print("--max-tokens and --min-number-share count left-3 tokens, so every grouping keeps the same text.")
        if digits == "single":
            print("Ten numbers are too few to probe, so a report on such runs reads their hidden states.")
    print(f"Store: {counts['store']} (fingerprint {counts['fingerprint']})")
