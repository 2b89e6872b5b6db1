"""A model's shape."""

from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, is_dataclass, replace
from itertools import groupby
from typing import Annotated, Any, Literal, Self

from annotated_types import Interval, MinLen

from ..errors import UserError, check_limit, check_type

NORM_EPSILON = 1e-5
MOST_PARAMETERS = 10**11  # outside the embeddings; the paper's models have 2 × 10⁸
FAMILIES = {
    "transformer": "Transformer",
    "lstm": "LSTM",
    "lstm-block": "LSTM in blocks",
    "mamba2": "Mamba-2",
    "gdn": "Gated DeltaNet",
    "mlp-add": "summing MLP",
    "mlp-concat": "concatenating MLP",
}
HYBRID = "hybrid"
IN_A_HYBRID = {"transformer": "attention", "lstm-block": "LSTM"}
FOR_PAIRS = ("pair-attention", "mlp-add", "mlp-concat")
WITHOUT_WINDOW = {*FAMILIES, *FOR_PAIRS} - {"transformer"}
CODES = {"fourier": "a Fourier code", "scalar": "a scalar code", "random": "a random code"}
SPELLING_MARKS = 2  # the coordinates of a code that tell `007` and ` 7` from `7`

Period = Annotated[int, Interval(ge=2, le=10**9)]


def architecture(config: Mapping[str, Any]) -> str:
    """Return what `model.arch` comes to in a config with dotted keys, whose `model.layers` takes its place."""
    first, *others = {*names_in(config.get("model.layers") or [])} or [config.get("model.arch", "")]
    return HYBRID if others else first


def names_in(layers: Sequence[str]) -> list[str]:
    """Return a pattern's names one by one. A flag may part them with commas."""
    return [name.strip() for names in layers for name in names.split(",")]


def check_pattern(layers: Sequence[str], arch: str) -> None:
    """Raise if `arch` is given together with a pattern of mixers, and contradicts it. The default does not."""
    if arch not in ("transformer", HYBRID, architecture({"model.layers": layers})):
        raise UserError(f"model.layers names every mixer, so model.arch cannot be {arch!r} too. Drop one.")


def model_name(config: Mapping[str, Any]) -> str:
    """Return a model's display name, such as "LSTM with a Fourier code", from a config with dotted keys."""
    pattern, window = config.get("model.layers") or [], config.get("model.window")
    name = family(config.get("model.arch", ""), config.get("model.attention_rate", 1.0))
    if len(set(pattern)) > 1:
        stretches = (f"{len([*same])} {IN_A_HYBRID.get(mixer) or family(mixer)}" for mixer, same in groupby(pattern))
        name += f" ({' + '.join(stretches)})"
    is_lstm = config.get("model.arch") == "lstm"
    extras = (
        "a residual path" if is_lstm and config.get("model.lstm.residual") else None,
        "torch's initialisation" if is_lstm and config.get("model.lstm.init") == "torch" else None,
        f"window {window}" if window else None,
        CODES.get(config.get("model.number_embedding", "")),
    )
    return f"{name} with {' and '.join(extra for extra in extras if extra)}".removesuffix(" with ")


def family(arch: str, attention_rate: float = 1.0) -> str:
    """Return an architecture's display name, such as "uniform attention"."""
    if arch != "pair-attention":
        return FAMILIES.get(arch, arch)
    ends = {0.0: "uniform attention", 1.0: "learned attention"}
    return ends.get(attention_rate, f"attention at rate {attention_rate:g}")


@dataclass(frozen=True)
class LSTMConfig:
    """The variants of model.arch lstm.

    Args:
        init: scaled or torch. scaled gives the input weights a variance of 1 / inputs, and the forget gate a bias
            of 1. torch draws the weights and biases as nn.LSTM does.
        residual: Whether each layer has a norm before it and a residual path round it. Unlike in lstm-block, no MLP
            follows.
    """

    init: Literal["scaled", "torch"] = "scaled"
    residual: bool = False

    def __post_init__(self) -> None:
        _check_types(self, "model.lstm")


@dataclass(frozen=True)
class ModelConfig:
    """The shape of a Transformer. Every other language model is given as many parameters as that one has.

    Args:
        arch: transformer, lstm, lstm-block, mamba2 or gdn. For modular addition also pair-attention, mlp-add and
            mlp-concat, whose sizes are not matched.
        width: The size of an embedding, and of the residual stream.
        depth: The number of layers. A Mamba-2 layer is two blocks, since it has no MLP. In pair-attention,
            mlp-add and mlp-concat, the MLP's hidden layers.
        heads: Attention's query heads. A Mamba-2 head has the size of one of these.
        kv_heads: Attention's key and value heads; null is one for each query head.
        mlp_ratio: The Transformer's MLP width over `width`.
        state: Mamba-2's state size, and Gated DeltaNet's head size.
        positions: rope or learned: how a model with attention encodes positions. pair-attention always learns them.
        rope_base: The base of RoPE's wavelengths.
        tie_embeddings: Whether the head shares the embedding's weights.
        init_std: The standard deviation of the initial embeddings and projections.
        attention_rate: The dial of pair-attention, from uniform attention at 0 to learned attention at 1.
        number_embedding: learned, or a built-in code for the numbers. fourier is fixed sines and cosines, scalar is
            one learned direction times the value, and random is fixed noise. scalar needs an untied head.
        number_periods: The periods of the fourier code. For addition in another base, the default is the first three
            powers of that base.
        layers: A pattern of mixers in place of model.arch, such as [gdn, gdn, gdn, transformer]. It repeats from the
            first layer on, so model.depth must be a multiple of its length. model.arch then reads hybrid.
        window: How many positions attention sees, its own included; null is the whole segment.
    """

    arch: str = "transformer"
    width: Annotated[int, Interval(ge=1, le=65_536)] = 64
    depth: Annotated[int, Interval(ge=1, le=1024)] = 2
    heads: Annotated[int, Interval(ge=1, le=4096)] = 4
    kv_heads: Annotated[int, Interval(ge=1, le=4096)] | None = None
    mlp_ratio: Annotated[float, Interval(gt=0, le=1024)] = 3.5
    state: Annotated[int, Interval(ge=1, le=65_536)] = 32
    positions: Literal["rope", "learned"] = "rope"
    rope_base: Annotated[float, Interval(gt=0, le=1e15)] = 10_000.0
    tie_embeddings: bool = True
    init_std: Annotated[float, Interval(gt=0, le=1000)] = 0.02
    attention_rate: Annotated[float, Interval(ge=0, le=1)] = 1.0
    number_embedding: Literal["learned", "fourier", "scalar", "random"] = "learned"
    number_periods: Annotated[list[Period], MinLen(1)] = field(default_factory=lambda: [10, 100, 1000], hash=False)
    layers: list[str] = field(default_factory=list, hash=False)
    window: Annotated[int, Interval(ge=1, le=2**24)] | None = None
    lstm: LSTMConfig = field(default_factory=LSTMConfig)

    def __post_init__(self) -> None:
        _check_types(self, "model")
        if self.layers:
            self._take_arch_from_layers()
        size = self.depth * self.width * (4 * self.width + 3 * self.mlp_width)
        check_limit("The parameter count from model.width, model.depth and model.mlp_ratio", size, MOST_PARAMETERS)
        if self.width % self.heads:
            raise UserError(f"model.width ({self.width}) must be a multiple of model.heads ({self.heads}).")
        if self.kv_heads and self.heads % self.kv_heads:
            raise UserError(f"model.heads ({self.heads}) must be a multiple of model.kv_heads ({self.kv_heads}).")
        if "transformer" in self.mixers and self.positions == "rope" and self.head_size % 2:
            raise UserError(f"RoPE turns pairs, so model.width / model.heads must be even, not {self.head_size}.")
        if self.attention_rate != 1 and self.arch != "pair-attention":
            raise UserError(f"model.attention_rate is for pair-attention, and model.arch is {self.arch}. Leave it out.")
        self._check_layers()
        self._check_number_code()

    def _take_arch_from_layers(self) -> None:
        """Set `arch`, so that no table or saved config files a hybrid under the default, the Transformer."""
        check_pattern(self.layers, self.arch)
        object.__setattr__(self, "arch", architecture({"model.layers": self.layers}))
        object.__setattr__(self, "layers", names_in(self.layers))

    def _check_layers(self) -> None:
        if "lstm" in self.layers:
            raise UserError("The plain lstm has no residual path to share with other layers. Use lstm-block.")
        if whole := [name for name in self.layers if name in FOR_PAIRS]:
            raise UserError(f"{whole[0]} is a whole network, and no layer. Give it as model.arch.")
        if self.layers and self.depth % (length := len(self.layers)):
            raise UserError(
                f"The {length} mixers of model.layers do not repeat evenly in a model.depth of {self.depth}. "
                f"Set that to a multiple of {length}."
            )
        if self.window and WITHOUT_WINDOW.issuperset(self.mixers):
            raise UserError(
                f"model.window limits attention, and {' + '.join(self.mixers)} has none to limit. Leave it out. "
                f"To cut any model's context, use --data.perturbation context-{max(2, self.window)} on text."
            )

    def _check_number_code(self) -> None:
        code, periods = self.number_embedding, self.number_periods
        if code == "scalar" and self.tie_embeddings:
            raise UserError(
                "Through a tied head, the scalar code could only ever predict the smallest or the largest number. "
                "Add --model.tie_embeddings false, also to the runs that you compare it with."
            )
        needed = SPELLING_MARKS + 2 * len(periods) * (code == "fourier")
        if code != "learned" and self.width < needed:
            fewer = ", or give fewer model.number_periods" if code == "fourier" else ""
            raise UserError(f"The {code} code needs a model.width of {needed}, not {self.width}. Raise it{fewer}.")

    @property
    def mixers(self) -> list[str]:
        """The names of the model's mixers, each once."""
        return list(dict.fromkeys(self.layers or [self.arch]))

    def of_only(self, mixer: str) -> Self:
        """Return the config of the model of this shape that has no other mixer."""
        return replace(self, arch=mixer, layers=[], window=None if mixer in WITHOUT_WINDOW else self.window)

    @property
    def learns_positions(self) -> bool:
        return self.arch == "pair-attention" or ("transformer" in self.mixers and self.positions == "learned")

    @property
    def shape(self) -> Self:
        """A copy that is equal for configs which differ only in values that size no tensor."""
        return replace(self, init_std=1.0, rope_base=1.0)

    @property
    def head_size(self) -> int:
        return self.width // self.heads

    @property
    def mlp_width(self) -> int:
        return max(1, round(self.mlp_ratio * self.width))

    @property
    def output_std(self) -> float:
        """The initial std of projections into the residual stream, scaled so that it does not grow with depth."""
        return self.init_std / (2 * self.depth) ** 0.5


def _check_types(section: Any, name: str) -> None:
    """Check a section's own values. A plugin's test builds it directly, so no parser has seen them."""
    for each in fields(section):
        default = each.default if each.default_factory is MISSING else each.default_factory()
        if (value := getattr(section, each.name)) != default and not is_dataclass(value):
            check_type(f"{name}.{each.name}", value, each.type)
