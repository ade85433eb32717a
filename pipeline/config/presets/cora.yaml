# Cora with the NPA paper's settings for SGC+NPA.
source: {dataset: cora}
propagate: {method: npa, hops: 10, sigma: 0.9, temperature: 10, normalize: l1}
train: {model: sgc, lr: 0.2, weight_decay: 2.0e-5, epochs: 100, patience: 0, select: last, batch_size: full, standardize: false}
