# An attention decoder, trained and searched jointly with CTC, on your own Kaldi data directories:
#   asrpipe run attention data.train=DIR data.dev=DIR 'data.test=[DIR]'
# The units must be characters or subwords.
base: ctc

model:
  heads:
    attention: {type: attention}

decoders:
  attention: {type: attention}
