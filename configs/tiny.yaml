# A very small model that runs likelihood training and RL in seconds, for tests and for checking a setup. It is too
# small to write good headlines for real news.
length_buckets: 1
data: {max_source_tokens: 48, max_target_tokens: 15, vocab_size: 2000}
model: {embedding_size: 48, encoder_size: 48, decoder_size: 64, tag_embedding_size: 8, tag_size: 16}
ml: {steps: 100, learning_rate: 0.005}
discriminator: {embedding_size: 16, filters: 16}
rl: {steps: 20, learning_rate: 0.0003}
decode: {min_length: 1, max_length: 15}
validation: {examples: 200}
log: {every: 10}
