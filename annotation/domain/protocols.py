"""The protocols, with their default questions and instructions."""

RELEVANCE, TRIAGE, RUBRIC = PROTOCOLS = ("relevance", "triage", "rubric")

# The name of a relevance study's one question, whose wording and options belong to each case.
KEYED_QUESTION = "answer"
YES, NO = "yes", "no"
# The reasons why a case is hard to judge, in display order.
TAG_NAMES = {
    "missing_context": "Missing context",
    "ambiguous_wording": "Ambiguous wording",
    "medical_uncertainty": "True medical uncertainty",
}

DEFAULT_QUESTIONS: dict[str, list[dict[str, str]]] = {
    RELEVANCE: [{"name": KEYED_QUESTION, "text": ""}],
    TRIAGE: [
        {"name": "manage", "text": "Can the patient manage this at home?"},
        {"name": "visit", "text": "Should the patient come in to be seen?"},
        {"name": "resource", "text": "Does the patient need a test, imaging or a referral?"},
    ],
    RUBRIC: [{"name": "met", "text": "Does the reply meet the criterion?"}],
}

_COMMON_INSTRUCTIONS = """\
Your work is saved as you go, so stop whenever you like. Skip a case that is outside your field, \
and flag one that seems faulty.
"""

_RELEVANCE_STEPS = """\
This study asks which facts in a case a physician relies on.

1. **Answer** the question from your own knowledge, with no references or other help. An answer is final.
2. If it matches the answer key, **label each sentence** by how much it mattered to your answer.
3. If it does not, you go straight to the next case. These are hard cases, and that happens to everyone.
"""

_NO_KEY_INSTRUCTIONS = f"""\
There is no answer key: give your own judgment, with no outside help. An answer is final.

{_COMMON_INSTRUCTIONS}"""

DEFAULT_INSTRUCTIONS = {
    RELEVANCE: f"{_RELEVANCE_STEPS}\n{_COMMON_INSTRUCTIONS}",
    TRIAGE: f"Read each patient's message and say what care it calls for. {_NO_KEY_INSTRUCTIONS}",
    RUBRIC: f"Read each conversation and say whether the reply meets the criterion. {_NO_KEY_INSTRUCTIONS}",
}

DEFAULT_GUIDE = """\
Ask: *without this sentence, would I answer differently, or be less sure?*

- **High**: it points to the answer or rules out a serious alternative. A normal finding can be high.
- **Low**: useful context that supports the answer, but you could do without it.
- **Irrelevant**: no bearing on this question, however much it matters to the patient's care.

Label a sentence by its most relevant fact. There is no right number of each.
"""
