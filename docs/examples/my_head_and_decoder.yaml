base: demo
model:
  heads:
    ctc: {type: my_head.DeepCtcHead, width: 48}
    count: {type: my_head.WordCountHead, max_words: 20, weight: 0.1}
decoders:
  mine: {type: my_decoder.PenalisedGreedy, word_penalties: [-1, 0, 1], blank_bonus: -0.5}
