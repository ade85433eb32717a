# GAMLP with its authors' settings for ogbn-papers100M (16,308,751 parameters), on the hops of `papers100m`.
# propagate.method=plain gives the published hops; train.rlu_epochs=[] stops after the first stage.
source: {dataset: ogbn-papers100M}
propagate: {method: npa, hops: 6, sigma: auto, temperature: 10, dtype: float16, keep: splits}
train:
  model: gamlp
  attention: recursive
  attention_activation: sigmoid
  hidden: 1024
  layers: 6
  residual: false
  label_hops: 9
  dropout: 0.5
  standardize: false
  lr: 0.001
  weight_decay: 0
  batch_size: 5000
  epochs: 100
  patience: 300
  rlu_epochs: [150, 150, 150]
  rlu_threshold: 0
  rlu_temperature: 0.001
  rlu_weight: 0.5
