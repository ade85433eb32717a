# MS Academic under the protocol of the PPNP paper, with its settings for APPNP. source.fold: 0 to 19.
source: {dataset: ms-academic}
propagate: {hops: 0, normalize: l1}
train: {model: appnp, alpha: 0.2, standardize: false}
