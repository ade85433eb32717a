# ogbn-papers100M: the NPA paper's depth, and a three-layer head as in OGB's SGC baseline. Not tuned.
source: {dataset: ogbn-papers100M}
propagate: {method: npa, hops: 6, sigma: auto, temperature: 10, dtype: float16, keep: splits}
train: {model: sgc, layers: 3, hidden: 256, batch_norm: true, dropout: 0, epochs: 100, patience: 10}
