# Trains adapters on flan-t5-xl. It compiles to fit a GPU with 24 GB, but has not been trained: see docs/pretrained.md.
base: t5/large
micro_batches: 8
model: {pretrained: google/flan-t5-xl}
decode: {batch_size: 16}  # A beam's caches for more sources would nearly fill the GPU.
