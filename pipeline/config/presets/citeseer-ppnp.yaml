# Citeseer under the protocol of the PPNP paper, with its settings for APPNP. source.fold: 0 to 19.
source: {dataset: citeseer-ppnp}
propagate: {hops: 0, normalize: l1}
train: {model: appnp, alpha: 0.1, standardize: false}
