# ogbn-products at the NPA paper's depth. Not tuned.
source: {dataset: ogbn-products}
propagate: {method: npa, hops: 13, dtype: float16}
train: {model: sgc, layers: 3, hidden: 256, batch_norm: true}
