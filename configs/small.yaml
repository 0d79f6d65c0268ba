# One member of the default recipe, with a policy-gradient phase: minutes on a laptop for 15,000 sentences.
base: default
data: {vocab_size: 8000}
model: {members: 1}
ml: {epochs: 8, epochs_for_pairs: 15000}
rl: {epochs: 1, epochs_for_pairs: 15000}
