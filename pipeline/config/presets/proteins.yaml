# ogbn-proteins: 112 yes-or-no tasks, scored by ROC-AUC. Not tuned.
# It has no node features, so give your own: source.features=FILE.
source: {dataset: ogbn-proteins}
propagate: {method: npa, hops: 3}
train: {model: sign}
