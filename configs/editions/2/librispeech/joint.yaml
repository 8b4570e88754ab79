# librispeech/ctc with an attention decoder and a transducer on the same encoder, so that one training compares them.
# Only `graph` has an LM.
base: librispeech/ctc

model:
  heads:
    attention: {type: attention, dropout: 0.2}
    transducer: {type: transducer}

decoders:
  attention: {type: attention, lm_order: 0}
  rescoring: {type: attention, lm_order: 0, mode: rescore, width: 30}
  transducer: {type: transducer, lm_order: 0}
  transducer_greedy: {type: transducer, lm_order: 0, width: 1}
  ctc: {type: prefix, lm_order: 0, lm_weights: 1, word_penalties: 0}
