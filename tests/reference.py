"""Slow, obvious versions of what the package does fast."""

import math
from collections import Counter
from itertools import pairwise


def arpa_table(text):
    """{n-gram: (log10 probability, back-off)}."""
    table, order = {}, 0
    for line in text.splitlines():
        if line.endswith("-grams:"):
            order = int(line[1])
        elif order and line.strip() and not line.startswith("\\"):
            fields = line.split()
            table[tuple(fields[1 : order + 1])] = float(fields[0]), float([*fields, 0][order + 1])
    return table


def arpa_log10(table, history, word):
    if (*history, word) in table:
        return table[*history, word][0]
    return table.get(tuple(history), (0, 0))[1] + arpa_log10(table, history[1:], word)


def iarpa_log10(table, history, word):
    """In IRSTLM's iARPA, a listed n-gram gets its backed-off probability too."""
    if not history:
        return table[word,][0]
    own = 10 ** table[*history, word][0] if (*history, word) in table else 0
    return math.log10(own + 10 ** (table.get(tuple(history), (0, 0))[1] + iarpa_log10(table, history[1:], word)))


def kneser_ney(sentences, order):
    """probability(history, word), straight from Chen and Goodman's definition."""
    raw = Counter()
    for sentence in sentences:
        words = ["<s>", *sentence, "</s>"]
        raw.update(tuple(words[i : i + n]) for n in range(1, order + 1) for i in range(len(words) - n + 1))
    preceded = Counter(ngram[1:] for ngram in raw)
    counts = {g: raw[g] if len(g) == order or g[0] == "<s>" else preceded[g] for g in raw if g != ("<s>",)}
    vocabulary = {g[-1] for g in counts} | {"<unk>"}

    def discounts(n):
        t = Counter(count for g, count in counts.items() if len(g) == n)
        if t[1] and t[2] and t[3]:
            found = [k - (k + 1) * t[1] / (t[1] + 2 * t[2]) * t[k + 1] / t[k] for k in (1, 2, 3)]
            if min(found) > 0:
                return [0, *(value if value >= 0.05 else k / 2 for k, value in enumerate(found, 1))]
        return [0, 0.5, 1, 1.5]

    table = {n: discounts(n) for n in range(1, order + 1)}

    def probability(history, word):
        lower = probability(history[1:], word) if history else 1 / len(vocabulary)
        if not (seen := {g[-1]: count for g, count in counts.items() if g[:-1] == history}):
            return lower
        discount, count = table[len(history) + 1], seen.get(word, 0)
        reserved = sum(discount[min(other, 3)] for other in seen.values())
        return (count - discount[min(count, 3)] + reserved * lower) / sum(seen.values())

    return probability


def all_sentences(fst, scores, lm_weight=1.0, word_penalty=0.0):
    """The lowest cost of every word sequence that the graph allows for these scores."""
    sources = [state for state, count in enumerate(fst.states["arcs"]) for _ in range(count)]
    arcs = [(source, *arc) for source, arc in zip(sources, fst.arcs.tolist(), strict=True)]

    def follow(paths, into, frame):
        changed = False
        for (state, words), cost in list(paths.items()):
            for source, label, word, weight, target in arcs:
                if source == state and (label == 0) == (frame is None):
                    total = cost + lm_weight * (weight + word_penalty * bool(word))
                    total -= float(frame[label - 1]) if label else 0
                    key = target, (*words, word) if word else words
                    if total < into.get(key, math.inf):
                        into[key], changed = total, True
        return changed

    paths = {(fst.start, ()): 0.0}
    for frame in [*scores, None]:
        while follow(paths, paths, None):
            pass
        if frame is not None:
            before, paths = paths, {}
            follow(before, paths, frame)
    sentences = {}
    for (state, words), cost in paths.items():
        if (total := cost + lm_weight * float(fst.states["final"][state])) < sentences.get(words, math.inf):
            sentences[words] = total
    return sentences


def ctc_log_probability(log_posteriors, labels):
    """Graves's forward recursion, cell by cell. The blank is 0."""
    states = [0] + [state for label in labels for state in (label, 0)]
    alpha = [1.0] + [0.0] * (len(states) - 1)
    for frame in log_posteriors.tolist():
        before, alpha = alpha, []
        for place, state in enumerate(states):
            may_skip = place >= 2 and state != states[place - 2]
            alpha.append(sum(before[max(0, place - 1 - may_skip) : place + 1]) * math.exp(frame[state]))
    return math.log(sum(alpha[-2:]))


def collapse(path):
    return tuple(label for before, label in pairwise([0, *path]) if label and label != before)
