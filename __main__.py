"""`python -m numscope`. Run as a file, as train.py and probe.py do, it runs the checkout that it stands in."""

import importlib.util
import sys
from pathlib import Path

if not __package__:
    # The checkout is the package, whatever its folder is called, and whichever numscope is installed.
    spec = importlib.util.spec_from_file_location("numscope", Path(__file__).with_name("__init__.py"))
    assert spec and spec.loader
    sys.modules["numscope"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["numscope"])

if __name__ == "__main__":
    from numscope.cli import main

    raise SystemExit(main())
