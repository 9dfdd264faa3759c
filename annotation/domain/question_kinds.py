"""The kinds of question that questionnaires and read questions share. Every response is stored as text."""

from collections.abc import Sequence
from typing import NamedTuple

# A study has at most one question of the kind `confidence`, which is also its name.
CHOICE, SCALE, NUMBER, TEXT, CONFIDENCE = KINDS = ("choice", "scale", "number", "text", "confidence")
SCALE_LABELS = {
    SCALE: ("Strongly disagree", "Disagree", "Neither", "Agree", "Strongly agree"),
    CONFIDENCE: ("A guess", "Unsure", "Fairly sure", "Sure", "Certain"),
}
MAX_LOW_CONFIDENCE = 2
MAX_TEXT_LENGTH = 2000
MAX_NUMBER_MAGNITUDE = 10**9


class QuestionSpec(NamedTuple):
    """The fields of a `Question` that determine its valid responses."""

    name: str
    kind: str
    options: Sequence[str] = ()

    @property
    def choices(self) -> dict[str, str]:
        """The label of each valid response. Empty for a number or free text."""
        if self.kind in SCALE_LABELS:
            return {str(number): label for number, label in enumerate(SCALE_LABELS[self.kind], 1)}
        return {option: option for option in self.options}


CONFIDENCE_SPEC = QuestionSpec(CONFIDENCE, CONFIDENCE)


def format_number_response(number: float) -> str:
    return f"{number:.15g}"
