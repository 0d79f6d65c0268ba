# Xu and Fung 2019, "Pointer-Gen-Coverage": a pointer-generator with coverage, trained by maximum likelihood.
batch_size: 16
data: {max_source_tokens: 400, vocab_size: 50000, ldc_source: article, ldc_agencies: [nyt], mask_digits: true}
model:
  embedding_size: 100
  encoder_size: 512
  decoder_size: 512
  attention: additive
  coverage: true
  input_feeding: false
  output: linear
loss: {average: headline}
ml: {learning_rate: 0.0001, validate_every_examples: 96000}
rl: {learning_rate: 0.0001, validate_every_examples: 96000, baseline: learned}
decode: {beam_size: 5}
validation: {metric: rouge1}
