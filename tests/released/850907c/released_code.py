def brief(batch, limit=3):
    return [-abs(len(words) - limit) for words in batch.output_tokens]


def characters(outputs, references, sources):
    return [len(output) for output in outputs]
