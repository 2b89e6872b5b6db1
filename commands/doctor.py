"""Say whether this node can train, and how fast. It needs no corpus and no network, and exits with 0 only if it can.

The stages are node (driver, card, compiler), ranks (a run on two devices, if there are two), and for each model
kernels/ARCH (the fused kernels against their plain forms) and speed/ARCH (speed, memory, and the hours for 10B tokens).
Each ends within 8 minutes.
"""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..core import atomic
from ..core.flags import Parser
from ..core.formatting import strict_json
from ..core.terminal import print_json, stderr, stdout
from ..errors import NumscopeError
from ..tools.doctor import run_stages, stages_named


def main(arguments: list[str]) -> None:
    parser = Parser("doctor", __doc__)
    add = parser.add_argument
    add("--only", nargs="+", default=[], metavar="STAGE", help="run only `node` and the stages with these prefixes")
    add(
        "--out",
        type=Path,
        default=Path("doctor.json"),
        metavar="FILE",
        help="the results so far (default: %(default)s)",
    )
    add("--json", action="store_true", help="print that JSON document too")
    options = parser.parse_args(arguments)
    names = stages_named(options.only)

    # `ok` stays null in the file of a doctor that was cut short.
    report: dict[str, Any] = {"ok": None, "stages": []}

    def save() -> None:
        options.out.parent.mkdir(parents=True, exist_ok=True)
        atomic.write_text(options.out, strict_json(report) + "\n")

    save()
    for stage in run_stages(names):
        report["stages"].append(asdict(stage))
        save()
        line = f"{'ok' if stage.ok else 'FAILED':7}{stage.name:21}{stage.summary}"
        (stderr if options.json else stdout).print(line, soft_wrap=True)
    failed = [stage["name"] for stage in report["stages"] if not stage["ok"]]
    report["ok"] = not failed
    save()
    if options.json:
        print_json(report)
    if failed:
        raise NumscopeError(f"This node is not ready: {', '.join(failed)} failed. {options.out} has the causes.")
