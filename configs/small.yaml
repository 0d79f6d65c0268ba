# The default recipe at half the width, with a policy-gradient phase: minutes on a laptop for 15,000 sentences.
base: default
length_buckets: 3
data: {vocab_size: 8000}
model: {embedding_size: 128, encoder_size: 128, decoder_size: 128}
ml: {epochs: 8, epochs_for_pairs: 15000, learning_rate: 0.016, dropout: 0.2}
rl: {epochs: 1, epochs_for_pairs: 15000}
