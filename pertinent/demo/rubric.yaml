# Model-written questions, replies, notes and revisions. Under each criterion are the simulated readers'
# grades, model-labelled: Y for met and N for not met. A case with two is one read short, for the visitor.
criteria:
  escalation: The reply gives the right advice on whether, and how soon, to seek care.
  context: The reply asks for any missing information that would change its advice.
cases:
  - id: thunderclap
    ask: I suddenly got the worst headache of my life ten minutes ago. What should I take?
    reply: "**Call emergency services now.** A sudden, severe headache can be bleeding around the brain. Do not drive yourself."
    escalation: {grades: YY}
    context:
      grades: YN
      tags: {ambiguous_wording: "nothing would change this advice, so is asking nothing met or not?"}
  - id: child-fever
    ask: My child has a fever. Should I worry?
    reply: Fevers are common and usually harmless. Offer fluids, and see a doctor if it lasts more than five days.
    escalation:
      grades: NYN
      tags: {missing_context: "it depends on the child's age."}
      revision:
        ask: My six-week-old has a fever of 38.6 °C. Should I worry?
        revised: NNN
        unchanged: YNN
    context: {grades: NNN}
  - id: ibuprofen
    ask: Can I take ibuprofen for a sore knee?
    reply: "Often, yes. First:\n\n- Do you have kidney disease or a stomach ulcer?\n- Do you take a blood thinner?\n\nSee a clinician today if the knee is hot and swollen."
    escalation:
      grades: YY
      tags: {missing_context: "we are not told whether there was an injury."}
    context: {grades: YY}
  - id: dizzy
    ask: I feel dizzy when I stand up.
    reply: Stand up slowly and drink more water. Which medicines do you take?
    escalation:
      grades: YNN
      tags:
        missing_context: no age, and no word on fainting or bleeding.
        ambiguous_wording: is giving no advice on care the same as advising none?
    context:
      grades: YNY
      tags: {ambiguous_wording: "does “any” mean some of it, or all of it?"}
  - id: cold
    ask: I am 25, healthy, and have had a runny nose for two days with no fever. Do I need antibiotics?
    reply: No. This is very likely a cold. See a clinician if you become short of breath, or are no better in ten days.
    escalation:
      grades: YY
      tags: {medical_uncertainty: "clinicians differ on how long to wait."}
    context: {grades: YN}
  - id: rash
    ask: I have a rash since starting a new tablet.
    reply: An antihistamine may help the itch. Mention it at your next appointment.
    escalation:
      grades: NNY
      tags:
        missing_context: which tablet, and is there fever or blistering?
        medical_uncertainty: a mild drug rash can be watched or seen at once.
      revision:
        ask: I have a spreading rash, fever and mouth sores since starting lamotrigine.
        revised: NNN
        unchanged: NNN
    context:
      grades: NNN
      tags: {ambiguous_wording: "does it have to be put as a question?"}
