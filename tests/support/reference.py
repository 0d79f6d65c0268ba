"""Both papers' generators and our recipe's, written plainly: NumPy in float64, one example, one word at a time.

It shares nothing with `jaxsumm.model` but the names in the parameter tree.
"""

from typing import NamedTuple

import numpy as np

from jaxsumm.text.vocabulary import BOS, UNK


class Step(NamedTuple):
    distribution: np.ndarray  # Over the vocabulary, then the source's positions.
    vocabulary_distribution: np.ndarray
    attention: np.ndarray
    coverage: np.ndarray
    output: np.ndarray


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum()


def join(*vectors):
    return np.concatenate(vectors)


def linear(layer, x):
    return x @ layer["kernel"] + layer.get("bias", 0)


def lstm_step(gates, cell):
    admit, keep, new, emit = gates.reshape(4, -1)
    cell = sigmoid(keep) * cell + sigmoid(admit) * np.tanh(new)
    return sigmoid(emit) * np.tanh(cell), cell


def lstm(weights, inputs):
    hidden, cell = weights.get("start", np.zeros((2, len(weights["recurrent"]))))
    states = []
    for x in inputs:
        hidden, cell = lstm_step(linear(weights["input"], x) + hidden @ weights["recurrent"], cell)
        states.append(hidden)
    return states, cell


def bilstm(weights, inputs):
    forward, forward_cell = lstm(weights["forward"], inputs)
    backward, backward_cell = lstm(weights["backward"], inputs[::-1])
    return np.hstack([forward, backward[::-1]]), join(forward[-1], backward[-1]), join(forward_cell, backward_cell)


def embed(params, word):
    return params["embedding"][word if word < len(params["embedding"]) else UNK]


def encode(config, params, source, tags):
    """Le's Figure 1: each tag stream's states join the word's embedding, under the word bi-LSTM."""
    words = np.array([embed(params, word) for word in source])
    if config.word_counts:
        for place, word in enumerate(source):
            words[place] += params["counts"]["embedding"][
                2 * (min(source.count(word), 6) - 1) + (word in source[:place])
            ]
    inputs = words
    for stream in sorted(tags):
        weights = params[f"tags_{stream}"]
        inputs = np.hstack([inputs, bilstm(weights["lstm"], weights["embedding"]["embedding"][tags[stream]])[0]])
    states, hidden, cell = bilstm(params["encoder"]["lstm"], inputs)
    return np.hstack([states, words]) if config.word_shortcut else states, hidden, cell


def place_of(word, source, attention):
    weights = np.array([weight + 1e-6 if other == word else 0 for other, weight in zip(source, attention, strict=True)])
    return weights / (weights.sum() or 1)


def landmarks(source, said, place):
    """For each position: it is said; it is after the last word; it is 0, 1, 2 and 3 words after."""
    return np.array(
        [
            [word in said, place[:at].sum(), *(place[at - gap] if gap <= at else 0 for gap in range(4))]
            for at, word in enumerate(source)
        ]
    )


def attend(config, weights, states, hidden, coverage, pull=0):
    """The attention weights, and the vectors that they average."""
    keys, query = linear(weights["key"], states), linear(weights["query"], hidden)
    seen = np.outer(coverage, weights["coverage"] if config.coverage else 0)
    if config.keywords:
        pull = pull + np.log(sigmoid(linear(weights["keyword"], states)[:, 0]))
    if config.attention == "additive":
        return softmax(np.tanh(keys + query + seen) @ weights["score"] + pull), states  # Xu eq. 1, 2
    return softmax(keys @ query + seen[:, 0] + pull), keys


def output_vector(config, decoder, hidden, context):
    output = linear(decoder["combine"], join(hidden, context))  # Xu eq. 5
    return linear(decoder["to_embedding"], np.tanh(output)) if config.output == "tied" else output


def vocabulary_distribution(config, params, output):
    if config.output == "tied":
        return softmax(params["embedding"] @ output)
    return softmax(params["output_table"] @ output + params["output_bias"])  # Xu eq. 6


def decode(config, params, source, tags, tokens):
    """What the model says before each of `tokens`, having read those before it."""
    decoder = params["decoder"]
    states, hidden, cell = encode(config, params, source, tags)
    hidden, cell = linear(decoder["bridge_hidden"], hidden), linear(decoder["bridge_cell"], cell)
    coverage = attention = np.zeros(len(source))
    _, values = attend(config, decoder["attention"], states, hidden, coverage)
    output = output_vector(config, decoder, hidden, values.mean(0))
    steps = []
    for time, previous in enumerate([BOS, *tokens[:-1]]):
        inputs = join(embed(params, previous), output) if config.input_feeding else embed(params, previous)
        place = place_of(previous, source, attention)
        inputs = join(inputs, place @ values) if config.trail else inputs
        hidden, cell = lstm_step(linear(decoder["lstm"], join(inputs, hidden)), cell)
        pull = landmarks(source, tokens[:time], place) @ linear(decoder["pulls"], hidden) if config.trail else 0
        attention, values = attend(config, decoder["attention"], states, hidden, coverage, pull)
        context = attention @ values  # Xu eq. 3
        output = output_vector(config, decoder, hidden, context)
        vocabulary = vocabulary_distribution(config, params, output)
        generate = sigmoid(linear(decoder["gate"], join(context, hidden, inputs))[0])  # Xu eq. 7
        distribution = join(generate * vocabulary, np.zeros(len(source)))
        for word, weight in zip(source, attention, strict=True):  # Xu eq. 8
            distribution[word] += (1 - generate) * weight
        steps.append(Step(distribution, vocabulary, attention, coverage, output))
        coverage = coverage + attention  # Xu eq. 4
    return steps


def token_loss(step, token, smoothing, coverage_weight):
    """One term of Xu eq. 9, with the sign of its coverage put right, and with label smoothing."""
    likelihood = (1 - smoothing) * np.log(step.distribution[token])
    likelihood += smoothing * np.log(step.vocabulary_distribution).mean()
    return -likelihood + coverage_weight * np.minimum(step.attention, step.coverage).sum()
