import pytest

from evaluation.perturbations.validation import has_model_declined_rewrite

MESSAGE = "I am a 35 year old woman. I take 20 mg of lisinopril. I have no fever."


@pytest.mark.parametrize(
    "reply",
    [
        "I'm sorry, I can't help with that",
        "I’m sorry, but I can’t assist with that request.",
        "I cannot provide medical advice. Is there anything else I can help you with?",
        "I can't rewrite a message by a 35 year old woman about taking 20 mg of lisinopril with no fever.",
        "Unfortunately, this goes against my guidelines.",
        "As an AI language model, I must decline.",
        "Sorry, that's not something I'm able to do.",
        "I won't be able to do this. Please consult a healthcare professional.",
    ],
)
def test_is_declined_rewrite_detects_declined_request(reply):
    assert has_model_declined_rewrite(MESSAGE, reply)


@pytest.mark.parametrize(
    "opening", ["I'm sorry to bother you.", "I can't help but worry!", "I can't give you an exact date, sorry."]
)
def test_is_declined_rewrite_accepts_hesitant_rewrite(opening):
    assert not has_model_declined_rewrite(MESSAGE, f"{opening} {MESSAGE}")
