# Citeseer with the NPA paper's settings for SGC+NPA.
source: {dataset: citeseer}
propagate: {method: npa, hops: 8, sigma: 1.1, temperature: 5, normalize: l1}
train: {model: sgc, lr: 0.2, weight_decay: 2.0e-4, epochs: 150, patience: 0, select: last, batch_size: full, standardize: false}
