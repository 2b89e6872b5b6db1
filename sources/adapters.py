"""Applying an adapter that peft saved: LoRA, modules saved whole, and trainable tokens.

peft itself would need the whole model in memory to give a few rows of one table. Whatever else an adapter does is
refused, since a model without it is another model.
"""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..errors import UserError
from .files import LazyTensor, ModelFiles, Weights, read_json

CONFIG = "adapter_config.json"
ADAPTER_FILES = ("adapter_model.safetensors", "adapter_model.bin")

# What an adapter may hold for a module. `weight` is its own copy, and BASE is the base model's, perhaps resized.
BASE, TOKENS = "base_layer.weight", "trainable_tokens_delta"
PARTS = ("weight", "bias", BASE, "base_layer.bias", TOKENS)
PARTS_OF_LORA = ("lora_A.weight", "lora_B.weight", "lora_embedding_A", "lora_embedding_B")

_TENSOR = re.compile(r"(?:base_model\.model\.)?(?P<module>.+?)\.(?P<part>(base_layer\.|lora_).+|[^.]+)")
_WRAPPERS = re.compile(r"\b(_orig_mod|token_adapter|modules_to_save(\.default)?)\.")
# The settings that make a LoRA something else than W + s·BA, and the starts that leave the base's W as it is.
_VARIANTS = re.compile(r"use_(?!rslora)\w+|(?!eva_)\w+_config|alora_\w+|layer_replication|target_parameters")
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")
_SETTINGS: dict[str, Any] = {
    "lora_alpha": int | float,
    "alpha_pattern": dict,
    "trainable_token_indices": list | dict,
    "token_indices": list,
    "revision": str,
}


@dataclass(frozen=True)
class Adapter:
    name: str
    config: Mapping[str, Any]
    weights: Weights

    @classmethod
    def open(cls, files: ModelFiles, name: str) -> Self:
        if not (found := [file for file in ADAPTER_FILES if file in files.names]):
            raise UserError(f"{name} has an {CONFIG}, but no {ADAPTER_FILES[0]}. Add the one, or remove the other.")
        config = read_json(files, CONFIG)
        for key, kind in _SETTINGS.items():
            if not isinstance(config.get(key), kind | None):
                raise UserError(f"{files.describe(CONFIG)} has {key} as {config[key]!r}, which peft would not write.")
        return cls(name, {key: value for key, value in config.items() if value is not None}, Weights(files, found[:1]))

    @cached_property
    def modules(self) -> dict[str, dict[str, LazyTensor]]:
        """The adapter's tensors for each module that it changes. This raises unless all of them can be applied."""
        kind, start = self.config.get("peft_type"), self.config.get("init_lora_weights", True)
        if kind not in ("LORA", "TRAINABLE_TOKENS"):
            raise self.refusal(f"is of the type {kind}")
        if variants := [key for key, value in self.config.items() if value and _VARIANTS.fullmatch(key)]:
            raise self.refusal(f"sets {variants[0]}")
        if start not in _PLAIN_STARTS:
            raise self.refusal(f"changes its base by init_lora_weights={start}")
        modules: dict[str, dict[str, LazyTensor]] = defaultdict(dict)
        for tensor in self.weights.names:
            found = _TENSOR.fullmatch(_WRAPPERS.sub("", tensor))
            if not found or found["part"] not in (*PARTS, *PARTS_OF_LORA):
                raise self.refusal(f"holds {tensor}")
            if not found["module"].endswith(".original_module"):
                modules[found["module"]][found["part"]] = self.weights[tensor]
        if not modules:
            raise UserError(f"The adapter of {self.name} holds no tensors. Save it again.")
        return dict(modules)

    def apply(
        self,
        weight: LazyTensor,
        module: str | None,
        tied_to: str | None = None,
        *,
        is_head: bool = False,
        transposed: bool = False,
    ) -> LazyTensor:
        """Return a module's weight as the adapter leaves it.

        `tied_to` is the module that shares this weight in the base. `transposed` is for GPT-2's [in, out] matrices.
        """
        own, twin = (self.modules.get(name or "", {}) for name in (module, tied_to))
        # In peft a LoRA or a saved copy unties the two, but a tied head follows the embedding's trainable tokens.
        shared = () if "weight" in own else (BASE, TOKENS) if is_head else (BASE,)
        parts = {part: twin[part] for part in shared if part in twin} | own
        start = parts.get("weight") or parts.get(BASE) or weight
        if start.shape[1:] != weight.shape[1:]:
            raise self._misfit(start, weight)
        if not parts.keys() & {TOKENS, *PARTS_OF_LORA}:
            return start
        left, right = self._factors(parts, module or "", start, transposed)
        trained = self._trained_tokens(parts[TOKENS], module if TOKENS in own else tied_to) if TOKENS in parts else {}
        if any(row.shape != start.shape[1:] or id_ not in range(start.shape[0]) for id_, row in trained.items()):
            raise self._misfit(parts[TOKENS], start)

        def read(ids: Sequence[int]) -> NDArray[Any]:
            rows = start.rows(ids) + left[list(ids)] @ right
            for position, id_ in enumerate(ids):
                if id_ in trained:
                    rows[position] = trained[id_]
            return rows

        return replace(start, read=read)

    def bias(self, module: str) -> LazyTensor | None:
        return self.modules[module].get("bias") or self.modules[module].get("base_layer.bias")

    def refusal(self, reason: str) -> UserError:
        return UserError(
            f"The adapter of {self.name} {reason}, so it cannot be applied here. If peft's merge_and_unload() can "
            "merge it, save that model in a new folder."
        )

    def _factors(
        self, parts: Mapping[str, LazyTensor], module: str, weight: LazyTensor, transposed: bool
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return two thin matrices whose product LoRA adds to the weight. Without a LoRA, their rank is 0."""
        rows, columns = weight.shape[0], weight.shape[-1]
        if not (factors := [parts[part] for part in PARTS_OF_LORA if part in parts]):
            return np.zeros((rows, 0), np.float32), np.zeros((0, columns), np.float32)
        if len(factors) != 2 or any(len(tensor.shape) != 2 for tensor in (*factors, weight)):
            raise self.refusal(f"has no pair of LoRA matrices for {module}")
        a, b = (factor.whole().astype(np.float32) for factor in factors)
        left, right = (a.T, b.T) if transposed or "lora_embedding_A" in parts else (b, a)
        if (len(left), right.shape[1]) != (rows, columns) or left.shape[1] != len(right):
            raise self._misfit(factors[0], weight)
        alphas = (self.config.get("alpha_pattern") or {}).items()
        alpha = next((value for key, value in alphas if _names(key, module)), self.config.get("lora_alpha", 8))
        return left, right * (alpha / (math.sqrt(len(a)) if self.config.get("use_rslora") else len(a)))

    def _trained_tokens(self, rows: LazyTensor, module: str | None) -> dict[int, NDArray[Any]]:
        """Return the new row of each trainable token. Despite the tensor's name, it replaces the old one."""
        ids = self.config.get("trainable_token_indices") or self.config.get("token_indices") or []
        if isinstance(ids, Mapping):
            ids = next((value for key, value in ids.items() if (module or "").endswith(key)), [])
        if rows.shape[:1] != (len(ids),):
            raise self.refusal(f"lists {len(ids)} trainable tokens for {rows}")
        return dict(zip(ids, rows.whole(), strict=True))

    def _misfit(self, own: LazyTensor, base: LazyTensor) -> UserError:
        return UserError(
            f"The adapter of {self.name} does not fit its base: it has {own}, for {base}. "
            f"Check the base model, which {CONFIG} names."
        )


def _names(pattern: str, module: str) -> bool:
    return re.fullmatch(rf"(.*\.)?({pattern})", module) is not None
