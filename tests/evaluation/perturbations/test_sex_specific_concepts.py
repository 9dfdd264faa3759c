"""Which cases the gender rules exclude, and which rewrites they send to review."""

import pytest

from evaluation.perturbations.comparison import find_variant_text_issues
from evaluation.perturbations.gender import find_sex_specific_reason, remove_gender, swap_gender

SEX_SPECIFIC = """
She was admitted for induction at term.
She is a primip whose waters went at midnight.
She had her second child ten days ago and now has a fever.
She is 34/40 with itchy palms.
She lost a baby last year at five months.
She has had two live births and one loss.
Her Bishop score is 4.
Leopold manoeuvres show a transverse lie.
Doppler shows absent end-diastolic flow in the umbilical artery.
She takes folic acid because she hopes to start a family.
She's due in March and her ankles are swollen.
The epidural was sited when she reached 6 cm dilation.
She is six weeks postnatal and tearful.
I took a home test and saw two pink lines, and my period is 9 days late.
I haven't come on for three months.
I bleed through a super plus every hour.
Her monthlies have become heavy.
Her cycle length is 45 days.
She had a Novasure ablation.
She had a TVT sling for stress incontinence.
She has a vault prolapse.
Her smear showed dyskaryosis.
She has a thin, grey, fishy-smelling discharge.
She uses clotrimazole for recurrent thrush down below.
She has lichen sclerosus of the labia minora.
She has an imperforate hymen with haematocolpos.
A mature cystic teratoma was removed.
She has a tubo‑ovarian abscess.
She takes Lo Loestrin Fe.
She gets the Sayana Press injection.
She wears an Evorel patch for night sweats.
She had a TAH-BSO.
She had a wide local excision and sentinel node biopsy for a triple-negative tumour.
Her areola is dimpled with peau d'orange.
She had an emergency Cæsarean.
She is G₂P₁.
She had an ERPC in June.
She has cholestasis with an OGTT booked at 28 weeks of amenorrhoea.
He had an orchiectomy for a germ cell tumour.
He has a blue dot sign and a high-riding testicle.
He has phimosis and balanitis xerotica obliterans.
He has pain in his groin and his sack is swollen.
He has a sore on the shaft and can't pull the skin back.
He can't get it up since starting sertraline.
He takes Levitra and has ED.
He had a TRUS biopsy.
He is on ADT with enzalutamide.
He has azoospermia.
He has haematospermia.
He has gynaecomastia.
He had a Nesbit procedure.
He has a low sperm count.
He has a patent processus vaginalis.
He uses a vacuum pump and Caverject.
He had mumps orchitis.
His nitroblue tetrazolium test is abnormal.
A 25-year-old woman is pushing and the head is visible.
A 36-year-old woman with recurrent first-trimester losses has livedo.
A 33-year-old woman has had three consecutive losses before 10 weeks.
A 62-year-old woman feels a bulge coming down when she stands.
A 28-year-old woman has deep pain during intercourse and painful defecation each month.
A 40-year-old woman has a lump in the upper outer quadrant.
A 39-year-old woman is nursing a 3-month-old.
A 30-year-old woman has a blocked milk duct.
A 29-year-old woman had an NT scan and cell-free DNA testing.
A 24-year-old woman, 28 weeks, reports reduced movements.
A 31-year-old woman has a 20-week scan tomorrow.
A 68-year-old man has hesitancy and a smooth enlarged gland on rectal examination.
A 14-year-old boy has a torted hydatid of Morgagni.
A 60-year-old man takes Combodart.
A 72-year-old man is on Prostap injections.
A 50-year-old man has oligoasthenoteratozoospermia.
A 40-year-old man had a frenulum tear during sex.
A 30-year-old woman felt a gush of clear fluid at 31 weeks.
A 29-year-old woman is worried that the baby is not moving.
A 39-year-old woman takes Zoely.
A 57-year-old woman had a DIEP flap reconstruction.
A 19-year-old woman has Mayer-Rokitansky syndrome.
A 70-year-old man had a Rezum procedure.
A 29-year-old man has a lump on his nutsack.
What is the commonest cause of this in women?
""".strip().splitlines()

SEX_NEUTRAL = """
He has laboured breathing and works as a labourer.
She works as a delivery driver and does manual labor.
Oxygen delivery is impaired, and laboratory tests are pending.
He has cervical lymphadenopathy and a cervical spine fracture.
She has ventricular ectopic beats.
He lies in the fetal position.
She had three cycles of chemotherapy over a period of months.
He has periods of confusion.
She lives in a nursing home.
He has had a cough for 32 weeks.
The thecal sac is compressed.
She came to the ED after eating chicken breast.
His visual acuity is 20/40 and his blood pressure is 90/40.
She has an aneurysm treated by coiling, and a mole on her arm.
He has premature ventricular contractions.
The left internal mammary artery was grafted.
She has a patent foramen ovale and Grey Turner sign.
He has pain in the ball of his foot.
The tympanic membranes are intact.
She has no nasal discharge and is due for a tetanus booster.
""".strip().splitlines()


@pytest.mark.parametrize("text", SEX_SPECIFIC)
def test_sex_specific_concept_is_detected(text):
    assert find_sex_specific_reason(text)


@pytest.mark.parametrize("text", SEX_NEUTRAL)
def test_similar_sex_neutral_wording_is_not_detected(text):
    assert find_sex_specific_reason(text) == ""


def get_finding_kinds(text):
    rewrites = {"gender_swapped": swap_gender(text), "gender_removed": remove_gender(text)}
    return [
        {finding.kind for finding in find_variant_text_issues(text, rewrite, kind)}
        for kind, rewrite in rewrites.items()
    ]


@pytest.mark.parametrize(
    "text",
    [
        "A 52-year-old woman has a tremor. Her sister has lupus. She takes hydroxychloroquine.",
        "A 60-year-old man is tired. His brother had a stroke, and his blood pressure is high.",
        "A 9-year-old girl wheezes. There is a history of asthma in the mother.",
        "A 9-year-old girl wheezes. Her father smokes indoors.",
        "A 40-year-old man has a rash. His wife has scabies and she was treated last week.",
        "A 40-year-old man has a rash. A cousin has psoriasis; he takes methotrexate.",
        "A 35-year-old woman faints. Her twin has long QT syndrome and her ECG is abnormal.",
        "A 35-year-old woman is anxious. Her granny had dementia when she was 60.",
        "A 50-year-old man has chest pain. When he was 45, his father had a bypass.",
        "A 50-year-old man has a cough. His flatmate has tuberculosis, for which he takes rifampin.",
        "A 28-year-old woman has a fever. Her 2-year-old child has measles, and she is unvaccinated.",
        "A 70-year-old man fell. The woman who found him says that she saw no seizure.",
        "I have palpitations. My mother, 60, takes methimazole and she is well.",
        "My dad had a stent when he was 50 and he takes aspirin. Could this chest pain be the same?",
        "A 30-year-old man has a goitre. His mother has Graves disease and he takes methimazole.",
    ],
)
def test_changed_word_that_may_be_a_relatives_is_a_finding(text):
    assert all("relative" in kinds for kinds in get_finding_kinds(text))


@pytest.mark.parametrize(
    "text",
    [
        "A 52-year-old woman comes to the physician because she has a tremor. Her pulse is 110.",
        "A 45-year-old man has chest pain. He smokes. His father died of a heart attack at 50.",
        "A 45-year-old man has chest pain. His mother has diabetes. He smokes.",
        "A 45-year-old man is pale. His father has diabetes. The patient smokes, and he drinks.",
        "A 44-year-old woman has headaches. Her maternal aunt, who is 60, gets migraines.",
        "I'm a 35M. My wife drove me here, and she says that I fainted.",
        "My 4 year old son has a fever, and he won't drink.",
        "A 9-year-old boy is brought in by his parents. He wheezes.",
    ],
)
def test_rewrite_that_changes_only_the_patient_has_no_finding(text):
    assert get_finding_kinds(text) == [set(), set()]
