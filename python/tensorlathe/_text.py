"""What a language model generates."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal, TypedDict

from . import _engine


class Alternative(TypedDict):
    """A token that might have come, with the model's probability of it before any temperature."""

    id: int
    label: str
    probability: float


@dataclass(frozen=True)
class Token:
    """A new token. It prints as its text.

    Attributes:
        text: The whole characters that it adds. There are none if it is a special token, or only starts a character.
        label: The token by itself, for showing.
        probability: It is known only if alternatives were asked for.
        alternatives: The most likely tokens at its place, best first.
    """

    id: int
    text: str
    label: str
    probability: float | None
    alternatives: list[Alternative]

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Generated:
    """What `Model.generate` gives. It prints as its text.

    Attributes:
        tokens: The new tokens, with the stop token if one came.
        prompt_tokens: The prompt's, with the chat template's.
        stop: Whether the model ended its answer, or `max_tokens` or the model's context did.
        prompt_tokens_per_s: The speed of reading the prompt, once the weights are prepared.
        tokens_per_s: The speed of the tokens after the first, if there are any.
        steps: Each new token, with its alternatives.
    """

    text: str
    tokens: list[int]
    prompt_tokens: list[int] = field(repr=False)
    stop: Literal["end", "max_tokens", "context"]
    prompt_tokens_per_s: float
    tokens_per_s: float | None
    steps: list[Token] = field(repr=False)

    def __str__(self) -> str:
        return self.text


class Stream(Iterator[Token]):
    """What `Model.stream` gives: each token, as it is made."""

    def __init__(self, generator: _engine.Generator, threads: int | None, give_back: Callable[[], object]) -> None:
        self._generator = generator
        self._threads = threads
        self._give_back: Callable[[], object] | None = give_back
        self._steps: list[Token] = []
        self._summary = ""

    def __next__(self) -> Token:
        try:
            fields = json.loads(self._generator.step(self._threads)) if self._give_back else None
        except BaseException:
            self.close()
            raise
        if fields is None:
            self.close()
            raise StopIteration
        self._steps.append(Token(**fields))
        return self._steps[-1]

    def close(self) -> None:
        """Ends the answer, so that the next one can use the weights that were prepared for it."""
        if self._give_back:
            self._summary = self._generator.generated()
            self._give_back()
            self._give_back = None

    def __del__(self) -> None:
        if self._give_back:
            self._give_back()

    def _finish(self) -> Generated:
        steps = list(self)
        fields = json.loads(self._summary)
        # They have been issued as warnings.
        del fields["warnings"]
        return Generated(**fields, steps=steps)
