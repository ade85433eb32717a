# ogbn-arxiv at the NPA paper's depth. Not tuned.
source: {dataset: ogbn-arxiv}
propagate: {method: npa, hops: 8}
train: {model: sgc, layers: 3, hidden: 256, batch_norm: true}
