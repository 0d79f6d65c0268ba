"""T5 and its checkpoints. The libraries that read them come with the extra `pretrained`."""
