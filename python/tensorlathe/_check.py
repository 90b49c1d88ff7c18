"""The outcome of a check."""

from typing import Any, Literal

from ._errors import from_fields


class Check:
    """What `Model.verify` found. It is true if it passed, and prints as the command's text.

    Attributes:
        passed: Whether something was compared, and nothing differed.
        verdict: "agree", "differ" or "inconclusive".
        coverage: The share of the first model's weights that the comparison covered. It is `None` if there are no
            weights, or only one model.
        first_nodes: For two models that differ, the first node of each whose result the other does not compute.
        notes: What else there is to know, as sentences.
        details: All that `tensorlathe verify --json` prints.
    """

    def __init__(self, details: dict[str, Any], text: str) -> None:
        first, second = details.get("first_nodes") or (details.get("error", {}).get("node"), None)
        self.passed: bool = details["passed"]
        self.verdict: Literal["agree", "differ", "inconclusive"] = details["verdict"]
        self.coverage: float | None = details.get("coverage")
        self.first_nodes: tuple[str | None, str | None] = (first, second)
        self.notes: list[str] = details["notes"]
        self.details = details
        self._text = text

    def raise_unless_passed(self) -> None:
        """Raises `CheckError`, with the whole text, if the models differ or the check is inconclusive."""
        if not self.passed:
            error = self.details["error"]
            raise from_fields(error | {"message": f"{error['message']}\n\n{self._text}"})

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return self._text
