"""Show a config's sizes and the batch of a step, before and after its control. Nothing is trained or written.

With --audit, measure on the store what the control kept and removed.
"""

from dataclasses import asdict
from typing import Any

from ..core.terminal import print_json, stdout
from ..data.audit import TOKENS, audit
from ..data.text import TextTask
from ..errors import UserError
from ..experiment.ignored_keys import warn_of_ignored_keys
from ..experiment.values import parsed
from .configuring import ConfigParser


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

    from ..experiment.plan import Plan
    from ..reports.sheets import print_sheet
    from .batch_display import audit_sheet, print_rows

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
