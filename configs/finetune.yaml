# Fine-tuning a model of the wav2vec 2.0 family on characters. It needs the hf extra, and for much data a GPU.
#   asrpipe run finetune data.train=DIR data.dev=DIR 'data.test=[DIR]' model.encoder.pretrained=NAME

model:
  encoder: {pretrained: facebook/wav2vec2-base-960h, freeze: 8}

train:
  epochs: 4
  batch_frames: 1500
  spec_augment: {time_masks_per_second: 1, time_width: 10}
  optimizers:
    head: {params: ["heads.*"], lr: 1e-3, schedule: {warmup: 10}}
    encoder: {lr: 1e-4, schedule: {warmup: 10}}

decoders:
  prefix: {type: prefix}
  greedy: {type: greedy}
