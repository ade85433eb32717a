# All four types of ogbn-mag, with features and labels along its paths of up to two relations. Not tuned.
source: {dataset: ogbn-mag-full}
propagate: {method: npa, hops: 2, dtype: float16}
train: {model: sign, hidden: 256, batch_norm: true}
