# One member of the default recipe, at one width for any corpus: minutes on a laptop for 15,000 sentences.
base: default
data: {vocab_size: 8000}
model: {members: 1, embedding_size: 128, encoder_size: 128, decoder_size: 128}
ml: {epochs: 8, epochs_for_pairs: 15000}
