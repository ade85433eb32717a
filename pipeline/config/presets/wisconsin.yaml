# Wisconsin with SGC+NPA. The depth and the default head were chosen on validation data.
# source.fold: 0 to 9.
source: {dataset: wisconsin}
propagate: {method: npa, hops: 3, sigma: auto, temperature: 10}
train: {model: sgc}
