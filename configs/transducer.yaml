# A transducer, trained jointly with CTC, on your own Kaldi data directories:
#   asrpipe run transducer data.train=DIR data.dev=DIR 'data.test=[DIR]'
# The units must be characters or subwords.
base: ctc

model:
  heads:
    transducer: {type: transducer}

decoders:
  transducer: {type: transducer}
