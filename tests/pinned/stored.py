"""Compare a result with its stored copy in expected/: everything that was there is still there, with the same value.

These tests reach numscope only through the command line and the Python names that the manual shows, so they hold
whatever moves inside the package. After a change that is meant to alter a result, write the copies again and read
the diff:

    NUMSCOPE_REPIN=1 pytest tests/pinned
"""

import io
import json
import math
import os
import zlib
from contextlib import redirect_stdout
from pathlib import Path

from numscope.__main__ import main

EXPECTED = Path(__file__).parent / "expected"
RELEASE = Path(__file__).parents[1] / "formats" / "first-release"
LONGEST_LIST = 12


def numscope(*arguments):
    """Run a command that must succeed, and return its standard output."""
    with redirect_stdout(io.StringIO()) as output:
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as exit_:  # argparse leaves this way after --help
            status = exit_.code
    assert status == 0, arguments
    return output.getvalue()


def flags(settings):
    """`{"seed": 1}` as `["--seed", "1"]`."""
    return [str(word) for key, value in settings.items() for word in (f"--{key}", value)]


def flatten(nested, prefix=""):
    """`{"model": {"arch": "gdn"}}` as `{"model.arch": "gdn"}`."""
    flat = {}
    for key, value in nested.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def logged_rows(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text(encoding="utf-8").splitlines()]


def rounding_only(path):
    return {"rel_tol": 1e-6}


def assert_as_stored(name, result, tolerance=rounding_only):
    """Compare `result` with expected/NAME.json.

    A dict may have gained keys, and a set members. `tolerance` gives the keywords of `math.isclose` for the path of a
    float, such as `/periods/10/kappa`.
    """
    file, result = EXPECTED / f"{name}.json", _thinned(result)
    if os.environ.get("NUMSCOPE_REPIN"):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(_as_json(result) + "\n", encoding="utf-8")
    found = list(_differences(json.loads(file.read_text(encoding="utf-8")), result, "", tolerance))
    assert not found, "\n".join([f"{len(found)} difference(s) from {file}:", *found[:40]])


def _thinned(value):
    """Return JSON values, with floats to 7 digits and a long list as its length and a sample."""
    if isinstance(value, dict):
        return {str(key): _thinned(item) for key, item in value.items()}
    if isinstance(value, set):
        return {"includes": sorted(value)}
    if isinstance(value, float):
        return float(f"{value:.7g}")
    if not isinstance(value, list | tuple):
        return value
    if len(value) <= LONGEST_LIST:
        return [_thinned(item) for item in value]
    thin = {"length": len(value), "sample": _thinned(value[:: math.ceil(len(value) / LONGEST_LIST)])}
    if all(isinstance(item, int) for item in value):
        thin["crc32"] = zlib.crc32(json.dumps(value).encode())
    return thin


def _differences(stored, result, path, tolerance):
    if isinstance(stored, dict) and isinstance(result, dict):
        for key, item in stored.items():
            if key not in result:
                yield f"{path}/{key} is gone"
            elif key == "includes":
                yield from (f"{path} has lost {member!r}" for member in item if member not in result[key])
            else:
                yield from _differences(item, result[key], f"{path}/{key}", tolerance)
    elif isinstance(stored, list) and isinstance(result, list) and len(stored) == len(result):
        for index, pair in enumerate(zip(stored, result, strict=True)):
            yield from _differences(*pair, f"{path}/{index}", tolerance)
    elif not _same(stored, result, tolerance(path)):
        yield f"{path} was {stored!r}, and is {result!r}"


def _same(stored, result, tolerance):
    kinds = {type(stored), type(result)}
    if kinds in ({float}, {float, int}):
        return math.isclose(stored, result, **tolerance)
    return len(kinds) == 1 and stored == result


def _as_json(value, indent=""):
    """Indent the outer levels, and keep the innermost on one line."""
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    line = json.dumps(value, ensure_ascii=False)
    if len(line) <= 100 or not any(isinstance(item, dict | list) for item in items):
        return line
    inner = indent + " "
    labels = [f"{json.dumps(key, ensure_ascii=False)}: " for key in value] if isinstance(value, dict) else None
    lines = [f"{inner}{labels[i] if labels else ''}{_as_json(item, inner)}" for i, item in enumerate(items)]
    return line[0] + "\n" + ",\n".join(lines) + "\n" + indent + line[-1]
