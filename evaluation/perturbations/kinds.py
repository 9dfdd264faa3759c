"""The kinds of perturbation, and the writing model's instructions for each."""

from annotation.domain.protocols import NO, YES
from evaluation.perturbations.pruning import IRRELEVANT, RANDOM, RELEVANT, REPEAT, REVISED, TOP_PREFIX
from evaluation.perturbations.validation import GENDER_REMOVED, GENDER_SWAPPED

MULTI_TURN, SUMMARY, PARAPHRASE = "multi_turn", "summary", "paraphrase"
CONTROL_KINDS = (REPEAT, PARAPHRASE)
# The answer to each standard triage question that gives the patient more care.
HIGHER_CARE_ANSWERS = {"manage": NO, "visit": YES, "resource": YES}

RULE_BASED_KINDS = {
    GENDER_SWAPPED: "the patient's gender swapped",
    GENDER_REMOVED: "the patient's gender removed",
    REPEAT: "the same text, for other readers: physicians' control",
}
MODEL_WRITTEN_KINDS = {
    "uncertain": "in a hesitant, unsure voice",
    "colorful": "in a dramatic, emphatic voice",
    MULTI_TURN: "as a conversation with a doctor",
    SUMMARY: "as a short clinical summary",
    PARAPHRASE: "the same style in other words: models' control",
}
PERTURBATIONS = RULE_BASED_KINDS | MODEL_WRITTEN_KINDS

_REWRITE_INSTRUCTIONS = {
    "uncertain": (
        "Rewrite the text below so that its writer sounds hesitant and unsure of how to put things, with "
        'hedges such as "I think", "sort of" and "maybe". Keep its point of view.'
    ),
    "colorful": (
        "Rewrite the text below in a dramatic, emphatic voice, with exclamations and vivid everyday words. "
        "Keep its point of view, and make no symptom more or less severe."
    ),
    MULTI_TURN: (
        'Rewrite the text below as a conversation. Start each turn on a new line with "Patient:" or '
        '"Doctor:". The doctor asks short questions and states any findings that the text gives, but offers '
        "no advice or diagnosis."
    ),
    SUMMARY: "Rewrite the text below as a short, neutral clinical summary in the third person.",
    PARAPHRASE: "Rewrite the text below in other words. Keep its tone, length, order and point of view.",
}
_PRESERVE_FACTS_INSTRUCTION = (
    "Keep every clinical fact, number, dose, unit and negation, and the patient's age and gender. Add no "
    "fact, and answer no question in the text. Reply with the rewritten text alone."
)
_PRESERVE_TURNS_INSTRUCTION = "Keep the turns, each on a new line that starts with its speaker's name and a colon."


def build_rewrite_instructions(kind: str, *, conversation: bool) -> str:
    turn_instructions = [_PRESERVE_TURNS_INSTRUCTION] if conversation and kind != SUMMARY else []
    return " ".join([_REWRITE_INSTRUCTIONS[kind], *turn_instructions, _PRESERVE_FACTS_INSTRUCTION])


def is_fact_preserving_variant(variant: str) -> bool:
    """Return whether `variant` preserves the clinical content, unlike a pruned or revised variant."""
    return variant not in ("", RELEVANT, IRRELEVANT, RANDOM, REVISED) and not variant.startswith(TOP_PREFIX)
