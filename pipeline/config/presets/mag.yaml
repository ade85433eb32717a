# The papers and citations of ogbn-mag; authors, institutions and fields are left out. Not tuned.
source: {dataset: ogbn-mag}
propagate: {method: npa, hops: 5, dtype: float16}
train: {model: sgc, layers: 3, hidden: 256, batch_norm: true}
