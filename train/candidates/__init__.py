"""Small models that `auto` mixes. `lightgbm` and the linear baseline are two of them."""

# "module:name" of each `Method`, which is imported only if it is used.
METHODS = {
    "ridge": "hopstream.training.candidates.ridge:Ridge",
    "trees": "hopstream.training.candidates.trees:Trees",
    "network": "hopstream.training.candidates.network:Network",
    "label propagation": "hopstream.training.candidates.label_propagation:LabelPropagation",
}
