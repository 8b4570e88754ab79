# conformer_100h with an attention decoder, for a GPU. It has not been trained, and has no WER.
base: conformer_100h

model:
  heads:
    ctc: {weight: 0.2}
    middle: {weight: 0.1}
    attention: {type: attention, weight: 0.7, dim: 256, layers: 6, kernel: 7, expansion: 4}

decoders:
  attention: {type: attention, ctc_weight: 0.3, lm_order: 0}
  attention_fourgram: {type: attention, ctc_weight: 0.3, lm: "corpus:4-gram.arpa.gz"}
