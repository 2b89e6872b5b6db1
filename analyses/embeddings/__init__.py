"""The spectrum and κ of the number embeddings, at each period.

A period is spectral when the Fourier spectrum peaks there, and geometric when a linear probe reads n mod T.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ...core.plugins import analysis
from .options import Options

if TYPE_CHECKING:
    from ...sources.loading import Source
    from ..result import Result


@analysis("embeddings")
def analyse(sources: Sequence[Source], options: Options) -> Result:
    from .report import embeddings_result, probe_sources  # only now, so that --help imports no matplotlib

    return embeddings_result(probe_sources(sources, options))
