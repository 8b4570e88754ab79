# conformer_100h with a transducer, for a GPU. It has not been trained, and has no WER.
base: conformer_100h

model:
  heads:
    ctc: {weight: 0.2}
    middle: {weight: 0.1}
    transducer: {type: transducer, weight: 0.7, dim: 512, context: 2}

decoders:
  transducer: {type: transducer, lm_order: 0}
  transducer_fourgram: {type: transducer, lm: "corpus:4-gram.arpa.gz"}
