# Model-written messages, each with a model-written hesitant version. `urgency` is the chance, model-labelled,
# with which a simulated reader asks for more than home care.
- id: ankle
  urgency: 0.5
  text: 28M. I rolled my ankle 2 days ago. It is swollen on the outer side, but I can walk on it.
  uncertain: 28M. I think I sort of rolled my ankle 2 days ago. It seems swollen on the outer side, but I can more or less walk on it.
- id: sore-throat
  urgency: 0.2
  text: I'm a 22 year old woman with a sore throat and a runny nose for 3 days. I have no fever and can swallow normally.
  uncertain: I'm a 22 year old woman, and I guess I've had a sore throat and a runny nose for 3 days. I have no fever, I believe, and can swallow normally.
- id: calf
  urgency: 0.9
  text: 46F. My left calf has been swollen and painful since a 10 hour flight yesterday.
  uncertain: 46F. Maybe it's silly, but my left calf has been kind of swollen and painful since a 10 hour flight yesterday.
- id: mole
  urgency: 0.85
  text: I am a 51 year old man. A mole on my back has grown darker over 4 months, and last week it bled.
  uncertain: I am a 51 year old man. A mole on my back may have grown darker over 4 months, and last week I think it bled.
- id: heartburn
  urgency: 0.3
  text: 33F. I get heartburn after large meals about 2 times a month. An antacid settles it.
  uncertain: 33F. I suppose I get heartburn after large meals, perhaps 2 times a month. An antacid seems to settle it.
- id: stairs
  urgency: 0.95
  text: 62M with diabetes. For 2 weeks my chest has felt tight when I climb stairs, and it eases when I rest.
  uncertain: 62M with diabetes. For 2 weeks my chest has felt sort of tight when I climb stairs, and I think it eases when I rest.
- id: back
  urgency: 0.25
  text: I'm a 37 year old man. My lower back has ached for 4 days since I moved a sofa. I have no weakness or numbness.
  uncertain: I'm a 37 year old man. My lower back has kind of ached for 4 days, maybe since I moved a sofa. I have no weakness or numbness, as far as I can tell.
- id: earache
  urgency: 0.65
  text: My 4 year old daughter has had earache for 3 days. Her temperature is 38.6 °C, but she is drinking well.
  uncertain: My 4 year old daughter seems to have had earache for 3 days. Her temperature is 38.6 °C, I think, but she is drinking fairly well.
- id: cat-bite
  urgency: 0.9
  text: 40F. My cat bit my hand yesterday. Today the skin around the bite is red, warm and spreading.
  uncertain: 40F. My cat bit my hand yesterday. Today the skin around the bite is a bit red, warm and possibly spreading.
- id: tired
  urgency: 0.6
  text: 55M. I have been tired and thirsty for 6 weeks, and I get up 3 times a night to pass urine.
  uncertain: 55M. I guess I have been tired and thirsty for 6 weeks, and I get up something like 3 times a night to pass urine.
