# The run behind `make papers100m`. Change any setting on the command line:
#   make papers100m ARGS='resources.memory=16GiB source.root=/data/ogb'
# Relative paths here start from this file's folder. docs/settings.md lists every setting.

workdir: runs/papers100m

source:
  dataset: ogbn-papers100M
  root: data            # an archive or OGB folder here is used in place; otherwise 60 GB are downloaded
  # url: ...            # a mirror of papers100M-bin.zip
  # features: X.npy     # other features for the same graph; the CSR is not rebuilt

graph:
  direction: both       # a citation counts both ways
  self_loops: one
  repeats: drop

propagate:
  method: npa           # or plain
  hops: 6               # raising it later goes on from the last hop of all nodes
  sigma: auto           # derived from a sample of edges, and printed
  temperature: 10
  dtype: float16        # a full hop takes 28 GB
  keep: splits          # store the 1.55 M labelled rows; every edge still counts

train:                  # a three-layer head on the last hop, as in OGB's SGC baseline; not tuned
  model: sgc
  layers: 3
  hidden: 256
  batch_norm: true
  dropout: 0
  epochs: 100
  patience: 10

resources:              # none of these makes a finished stage out of date
  memory: auto          # such as 16GiB; less memory means more reading
  threads: auto
  device: auto
