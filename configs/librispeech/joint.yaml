# librispeech/ctc with an attention decoder and a transducer on the same encoder, so that one training compares them.
base: librispeech/ctc

model:
  heads:
    attention: {type: attention, dropout: 0.2}
    transducer: {type: transducer}
