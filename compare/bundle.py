"""The folder of a comparison: a page, and beside it the tables and figures that a paper needs."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure

from .. import atomic
from ..errors import UserError
from ..experiment.run_folder import RunFolder
from ..reports.page import Page, is_report
from ..reports.style import svg, write_pdf
from ..terminal import progress

PAGE = "report.html"

logger = logging.getLogger(__name__)


def write_somewhere(write: Callable[[Path], list[Path]], folders: Sequence[Path], out: Path | None) -> list[Path]:
    """Without `out`, a place that cannot be written costs only a warning."""
    if out is not None:
        return write(out)
    try:
        return write(folders[0] / "report" if len(folders) == 1 else Path("numscope-report"))
    except OSError as error:
        logger.warning("No report was written (%s). Choose a folder for it with --out.", error.strerror)
        return []


@dataclass(frozen=True)
class Bundle:
    """All that a kind of comparison may write: the tables by file name, and the figures without a suffix."""

    tables: Sequence[str]
    figures: Sequence[str]

    @property
    def files(self) -> list[str]:
        return [PAGE, *self.tables, *(f"{name}.{kind}" for name in self.figures for kind in ("pdf", "svg"))]

    def write(
        self,
        out: Path,
        tables: Mapping[str, str],
        figures: Mapping[str, Figure],
        page: Callable[[dict[str, str]], Page],
    ) -> list[Path]:
        """`page` takes the figures as SVG. It is written first, and is first among the files returned."""
        self._claim(out)
        with progress("Drawing", 2 * len(figures)) as advance:
            pictures = {}
            for name, figure in figures.items():
                pictures[name] = svg(figure)
                figure.set_layout_engine("none")  # the PDF keeps this layout, which took most of the time
                advance()
            page(pictures).write(out / PAGE)
            texts = {**tables, **{f"{name}.svg": picture for name, picture in pictures.items()}}
            for name, text in texts.items():
                atomic.write_text(out / name, text)
            for name, figure in figures.items():
                write_pdf(figure, out / f"{name}.pdf")
                advance()

        written = {PAGE, *texts, *(f"{name}.pdf" for name in figures)}
        for name in set(self.files) - written:  # of an earlier report on other runs
            (out / name).unlink(missing_ok=True)
        return [out / name for name in self.files if name in written]

    def _claim(self, out: Path) -> None:
        """Our file names are ours to replace only where our page shows that we wrote them."""
        if RunFolder(out).exists():
            raise UserError(f"{out} is a run, which keeps its own report. Choose another --out.")
        taken = [name for name in self.files if (out / name).exists()]
        if taken and not is_report(out / PAGE, "comparison"):
            raise UserError(f"{out / taken[0]} is not part of a numscope report, so it stays. Choose another --out.")
        out.mkdir(parents=True, exist_ok=True)
