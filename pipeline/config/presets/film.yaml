# Film with SGC+NPA, the settings chosen on validation data. source.fold: 0 to 9.
source: {dataset: film}
propagate: {method: npa, hops: 1, sigma: 0.1, temperature: 1, normalize: l1}
train: {model: sgc, lr: 0.2, weight_decay: 1.0e-4, epochs: 100, patience: 0, batch_size: full, standardize: false}
