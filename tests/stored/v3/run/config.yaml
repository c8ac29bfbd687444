format_version: 3
preset: tiny
seed: 0
minutes: null
init: null
init_checkpoint: null
device: cpu
precision: fp32
compile: false
cuda_graphs: true
parallel: ddp
workers: null
cache: null
checkpoint_every: null
keep_checkpoints: 2
log_every: 2
trackers: []
data:
  path: clips
  include: []
  exclude: []
  use_layout: true
  labels: null
  joined_labels: []
  file_column: null
  from_path: null
  masks: null
  caption: null
  unknown: []
  condition:
  - ef
  - view
  group: null
  val_fraction: null
  fold: null
  size: 16
  buckets: null
  frames: 5
  fps: null
  crop: null
  auto_crop: false
  keep_text: false
  channels: 1
  max_windows: 4
  views: 0
  flip_views: false
  reverse_views: false
  latent_stats: null
  latent_scale: 1.0
  standardise: jointly
  sample_posterior: false
tokenizer:
  source: null
  scaled: true
  space_factor: 4
  latent_channels: 4
  width: 16
  augment: false
  time_share: 0.2
  train:
    steps: 60
    batch_size: 4
    accumulate: 1
    lr: 0.008
    previews: 1
    schedule:
      warmup_iters: 2
    freeze: []
    validations: 1
model:
  type: convnet
  conditions: []
  width: 32
  depth: 1
  unet: null
  guess_labels: true
  retired: {}
  recompute_activations: false
flow:
  type: mean
  output: velocity
  tangent: predicted
  times: logit_normal
  time_mean: 0.4
  time_std: 1.2
  instant_share: 0.75
  weight_power: 1.0
  weight_eps: 2.0
  motion_weight: 0.0
  reconstruction_weight: 0.0
  label_dropout: 0.1
  max_guidance: 8.0
  unlabelled_blend: 0.0
  noise_std: 1.0
  derivative_limit: null
observe:
  share: 0.5
  frames: mixed
  loss: valid
  exact: true
train:
  steps: 60
  batch_size: 4
  accumulate: 1
  optimizer: muon
  lr: 0.0045
  betas:
  - 0.9
  - 0.95
  weight_decay: 0.3
  schedule:
    lr_type: LINEAR
    warmup_type: LINEAR
    warmup_iters: 2
    warmup_factor: 0.1
    decay_factor: 0.1
    decay_step: null
  schedules: {}
  clip: 1.0
  ema: 0.03
  keep: best
  freeze: []
  lora_rank: 0
  validations: 1
  previews: 1
sketch:
  time_share: 0.2
  width: 32
  train:
    steps: null
    batch_size: 4
    accumulate: 1
    lr: 0.005
    previews: 1
detail:
  time_share: 0.4
  width: 8
  train:
    steps: null
    batch_size: 4
    accumulate: 1
    lr: 0.008
    previews: 1
masks:
  time_share: 0.1
  share: 0.35
  width: 16
  train:
    steps: null
    batch_size: 4
    accumulate: 1
    lr: 0.005
    previews: 1
text:
  encoder: sentence-transformers/all-MiniLM-L6-v2
  share: 0.7
