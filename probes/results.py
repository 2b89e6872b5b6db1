"""The results of `probe_embeddings`, and the rule that turns its measures into a verdict."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from .fourier import Frequency

FORMAT = 1

SPECTRAL_PROMINENCE = 1.5
GEOMETRIC_KAPPA = 20
# The probes and the peaks each get half of a 5% false positive rate.
SIGNIFICANT_P = 0.025

LOGGED = ("kappa", "spike", "phi", "prominence", "fisher_max", "cond_sw", "kappa_p", "prominence_p", "kappa_trained")

Verdict = Literal["spectral", "geometric", "both", "neither"]


@dataclass(frozen=True)
class PeriodProbe:
    """The measures at one period T. Any that is undefined, or was not asked for, is None.

    F(ν) = N^(-1/2) Σ e(n) exp(-2πiνn) is the Fourier transform of the embeddings over the numbers. S_B and S_W are the
    scatter matrices between and within the classes n mod T. The p-values are corrected for all periods tested.

    Attributes:
        kappa: κ = (accuracy - 1/T) / (1 - 1/T) of a linear probe for n mod T on held-out numbers, in percent.
        spike: ‖F(1/T)‖ divided by the median of the spectrum.
        phi: The Fourier power Φ_T = Σ ‖F(l/T)‖² over l = 1..T-1, in the embeddings' unit squared.
        prominence: The largest ratio of a harmonic's ‖F(l/T)‖ to the median of its 20 nearest frequencies.
        verdict: Whether there is a Fourier peak ("spectral"), the probe succeeds ("geometric"), both or neither.
        fisher_max: The Fisher ratio λmax(S_W⁻¹ S_B).
        cond_sw: The condition number of S_W.
        fisher_shuffled: The Fisher ratio with shuffled labels.
        fisher_lower: The lower bound on the Fisher ratio, Φ_T / ((T-1) N λmin(S_W) cond(S_W)).
        fisher_upper: The upper bound, Φ_T / (N λmin(S_W)).
        fisher_eigenvalues: The top eigenvalues of S_W⁻¹ S_B, at most T - 1.
        components: The number of principal components in which S_B, S_W and the bounds are computed.
        frequency_kappa: The κ of the single feature log(1 + count in the corpus).
        frequency_prominence: The prominence of that feature.
        notes: Caveats about this period, as sentences.
        kappa_low: The lower end of κ's 95% confidence interval.
        kappa_high: The upper end.
        kappa_p: The p-value for n mod T being linearly readable, from a permutation test of a ridge probe.
        spike_p: The p-value of the prominence at 1/T itself.
        prominence_p: The p-value of the most significant harmonic.
        kappa_blocks: κ with contiguous blocks of numbers held out.
        kappa_mlp: The κ of a probe with one hidden layer.
        kappa_p_logistic: The p-value of κ from refitting the logistic probe on shuffled numbers.
        kappa_trained: κ on the numbers that occur in the corpus, with equal weight for each class. It is given only
            if the counts are, and at least 1% of the numbers never occur.
        kappa_divisors: The divisor D of T, if there is one, for which reading n mod D alone would give about this κ.
        peak_divisors: The shorter periods that the prominent harmonics belong to, if none is T's own.
    """

    kappa: float | None = None
    spike: float | None = None
    phi: float | None = None
    prominence: float | None = None
    verdict: Verdict | None = None

    fisher_max: float | None = None
    cond_sw: float | None = None
    fisher_shuffled: float | None = None
    fisher_lower: float | None = None
    fisher_upper: float | None = None
    fisher_eigenvalues: tuple[float, ...] = ()
    components: int | None = None

    frequency_kappa: float | None = None
    frequency_prominence: float | None = None
    notes: tuple[str, ...] = ()

    kappa_low: float | None = None
    kappa_high: float | None = None
    kappa_p: float | None = None
    spike_p: float | None = None
    prominence_p: float | None = None

    kappa_blocks: float | None = None
    kappa_mlp: float | None = None
    kappa_p_logistic: float | None = None
    kappa_trained: float | None = None

    kappa_divisors: tuple[int, ...] = ()
    peak_divisors: tuple[int, ...] = ()

    @property
    def is_spectral(self) -> bool:
        """True if there is a large and significant Fourier peak. Unlike the verdict, this needs no κ."""
        return bool(passes(self.prominence, SPECTRAL_PROMINENCE, self.prominence_p))


@dataclass(frozen=True)
class EmbeddingProbe:
    """The result of probing the embeddings of `n` numbers in `dim` dimensions.

    Attributes:
        periods: The measures at each period T.
        spectrum: ‖F(k/n)‖ for k = 1..n/2, in the embeddings' unit.
        notes: Caveats that apply to every period, as sentences.
        strongest: The frequencies with the largest ‖F‖, largest first.
    """

    n: int
    dim: int
    seed: int
    periods: dict[int, PeriodProbe]
    spectrum: tuple[float, ...]
    notes: tuple[str, ...] = ()
    strongest: tuple[Frequency, ...] = ()
    shuffles: int = 0
    logistic_shuffles: int = 0

    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain JSON values, with the keys that `numscope probe --json` prints."""
        document = {"format": FORMAT, **asdict(self, dict_factory=_with_lists)}
        document["periods"] = {str(period): result for period, result in document["periods"].items()}
        return document

    def metrics(self) -> dict[str, float]:
        """Return the values that a run logs, by their keys in metrics.jsonl. Undefined ones are left out."""
        return {
            metric_key(name, period): value
            for name in LOGGED
            for period, result in self.periods.items()
            if (value := getattr(result, name)) is not None
        }


def metric_key(name: str, period: int) -> str:
    """Return the key under which a measure is logged, such as "probe/kappa/mod10" or "probe/spike/T10"."""
    return f"probe/{name}/{'mod' if name.startswith('kappa') else 'T'}{period}"


def head_key(key: str) -> str:
    """Return the key of the same measure on an untied head's number rows, such as "head/kappa/mod10"."""
    return f"head/{key.removeprefix('probe/')}"


def verdict(
    prominence: float | None, kappa: float | None, prominence_p: float | None, kappa_p: float | None
) -> Verdict | None:
    """Return whether a period is spectral, geometric, both or neither, or None if either question has no answer.

    Spectral means a prominence of at least 1.5, and geometric a κ of at least 20%. Each also needs p ≤ 0.025.
    """
    spectral, geometric = passes(prominence, SPECTRAL_PROMINENCE, prominence_p), passes(kappa, GEOMETRIC_KAPPA, kappa_p)
    if spectral is None or geometric is None:
        return None
    if geometric:
        return "both" if spectral else "geometric"
    return "spectral" if spectral else "neither"


def passes(value: float | None, threshold: float, p: float | None) -> bool | None:
    """Return whether a value reaches its threshold and is significant, or None if that is unknown."""
    if value is None:
        return None
    if value < threshold:
        return False
    return None if p is None else p <= SIGNIFICANT_P


def _with_lists(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    return {name: list(value) if isinstance(value, tuple) else value for name, value in fields}
