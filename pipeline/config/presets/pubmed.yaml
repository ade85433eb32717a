# PubMed with the NPA paper's settings for SGC+NPA.
source: {dataset: pubmed}
propagate: {method: npa, hops: 14, sigma: 2.2, temperature: 20, normalize: l1}
train: {model: sgc, lr: 0.2, weight_decay: 1.0e-5, epochs: 100, patience: 0, select: last, batch_size: full, standardize: false}
