"""Reading and editing the hidden states of any stack of blocks, with forward hooks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from ...data.batch import IGNORE, Batch, Ints
from ...errors import NumscopeError, UserError, in_a_line
from .prompt import Edit, Floats, Ids, Side

LOGITS_AT_ONCE = 2**25

Hook = Callable[[int, Tensor], Tensor]
"""Takes a layer's number and its states, [batch, time, width], and returns the states to go on with."""


def unchanged(layer: int, states: Tensor) -> Tensor:
    return states


class HookedModel:
    """A model with NumPy inputs and outputs. A subclass says how to run it.

    Layer 0 is the first argument of `entry`, and layer L the output of `exits[L - 1]`.
    """

    is_causal = True
    """False for an encoder, in which a token also sees those after it."""

    def __init__(
        self, module: nn.Module, entry: nn.Module, exits: Sequence[nn.Module], context: int | None = None
    ) -> None:
        self.module, self.entry, self.exits, self.context = module, entry, exits, context

    def table(self, side: Side) -> Tensor:
        """Return the input embedding or the head's weights, [vocabulary, width]."""
        raise NotImplementedError

    def hidden(self, tokens: Tensor, segments: Tensor | None = None) -> Tensor:
        """Run the model, and return the head's input, [batch, time, width]."""
        raise NotImplementedError

    def logits(self, hidden: Tensor) -> Tensor:
        """Apply the head: [positions, width] to [positions, vocabulary]."""
        return hidden @ self.table("output").T

    def next_logits(self, tokens: Tensor, cache: Any) -> tuple[Tensor, Any]:
        """Return the next token's logits, [batch, vocabulary], and a cache. Given one, only the last token is new."""
        return self.logits(self.hidden(tokens)[:, -1]), None

    @property
    def device(self) -> torch.device:
        return self.table("input").device

    @property
    def is_tied(self) -> bool:
        return self.table("input").data_ptr() == self.table("output").data_ptr()

    @property
    def rounding(self) -> float:
        """The machine epsilon of the weights' dtype."""
        return torch.finfo(self.table("input").dtype).eps

    @cached_property
    def widths(self) -> tuple[int, ...]:
        return tuple(state.shape[-1] for state in self._read(np.zeros((1, 2), np.int64), np.zeros((1, 1), np.int64)))

    def rows(self, side: Side, ids: Sequence[int]) -> Floats:
        return self.table(side).detach()[list(ids)].float().cpu().numpy()

    def states(self, tokens: Ints, places: Ints, edits: Sequence[Edit] = ()) -> Floats:
        """Return the hidden states at these positions, [batch, places, layers, width]."""
        found = [F.pad(state, (0, max(self.widths) - state.shape[-1])) for state in self._read(tokens, places, edits)]
        return torch.stack(found, dim=2).cpu().numpy()

    def complete(
        self, tokens: Ints, edits: Sequence[Edit], max_tokens: int, is_finished: Callable[[list[int]], bool]
    ) -> list[Ids]:
        text, cache = torch.from_numpy(tokens), None
        answers: list[list[int]] = [[] for _ in tokens]
        unfinished = list(range(len(tokens)))
        room = max_tokens if self.context is None else self.context + 1 - tokens.shape[1]
        for _ in range(min(max_tokens, room)):
            # A cache already holds what the edits did to the prompt.
            with self.running(partial(_apply_edits, edits if cache is None else ())):
                logits, cache = self.next_logits(text, cache)
            chosen = logits.argmax(-1).cpu()
            for row in unfinished:
                answers[row].append(int(chosen[row]))
            if not (unfinished := [row for row in unfinished if not is_finished(answers[row])]):
                break
            text = torch.column_stack([text, chosen])
        return [tuple(answer) for answer in answers]

    def before_labels(self, batch: Batch) -> Tensor:
        """Return the head's input at each label in reading order, [labels, width]."""
        with self.running():
            hidden = self.hidden(torch.from_numpy(batch.tokens), torch.from_numpy(batch.segments))
        return hidden[torch.from_numpy(batch.labels != IGNORE)]

    def scores(self, hidden: Tensor, labels: Ints) -> tuple[Floats, NDArray[np.bool_]]:
        """Return each label's loss in nats, and whether it is the likeliest token."""
        losses, correct, size = [], [], max(1, LOGITS_AT_ONCE // len(self.table("output")))
        with self.running():
            for part, wanted in zip(hidden.split(size), torch.from_numpy(labels).split(size), strict=True):
                logits, wanted = self.logits(part).float(), wanted.to(part.device)
                losses.append(F.cross_entropy(logits, wanted, reduction="none"))
                correct.append(logits.argmax(1) == wanted)
        return torch.cat(losses).cpu().numpy(), torch.cat(correct).cpu().numpy()

    @contextmanager
    def replacing(self, side: Side, ids: Sequence[int], rows: NDArray[np.floating]) -> Iterator[None]:
        """Replace rows of a table for the length of a `with` block.

        `before_labels` reads only the input table and `scores` only the output one. So a block around just one of
        them changes just that side, even if the tables are tied.
        """
        table, at = self.table(side).data, list(ids)
        before = table[at]
        try:
            table[at] = torch.from_numpy(rows).to(table)
            yield
        finally:
            table[at] = before

    @contextmanager
    def running(self, hook: Hook = unchanged) -> Iterator[None]:
        """Turn gradients off and call `hook` on each layer's states, for the length of a `with` block."""

        def before(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if args:
                return (hook(0, args[0]), *args[1:]), kwargs
            return args, kwargs | {"hidden_states": hook(0, kwargs["hidden_states"])}

        def after(layer: int, _: nn.Module, args: Any, output: Any) -> Any:
            return hook(layer, output) if isinstance(output, Tensor) else (hook(layer, output[0]), *output[1:])

        with torch.no_grad(), ExitStack() as hooks:
            hooks.enter_context(self.entry.register_forward_pre_hook(before, with_kwargs=True))
            for layer, block in enumerate(self.exits, start=1):
                hooks.enter_context(block.register_forward_hook(partial(after, layer)))
            try:
                yield
            except torch.OutOfMemoryError as error:
                raise NumscopeError("The GPU ran out of memory. Give a lower --batch.") from error

    def _read(self, tokens: Ints, places: Ints, edits: Sequence[Edit] = ()) -> list[Tensor]:
        found, at = [], (torch.arange(len(tokens))[:, None], torch.from_numpy(places))

        def hook(layer: int, states: Tensor) -> Tensor:
            states = _apply_edits(edits, layer, states)
            found.append(states[at].float())
            return states

        with self.running(hook):
            self.hidden(torch.from_numpy(tokens))
        return found


def _apply_edits(edits: Sequence[Edit], layer: int, states: Tensor) -> Tensor:
    for edit in edits:
        if edit.layer == layer:
            at = torch.arange(len(states)), torch.as_tensor(edit.places)
            h = states[at].float()
            vectors = torch.as_tensor(edit.vectors, device=h.device)[:, : h.shape[1]]
            changed = edit.keep * h + vectors + edit.outward * F.normalize(h, dim=1)
            states = states.index_put(at, changed.to(states.dtype))
    return states


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UserError(f"--device {name} cannot be used ({in_a_line(error)}). Try cpu, cuda or cuda:1.") from None
