# Multi-label tagging on Corel-5k (Duygulu et al., 2002). Pass the data set with --dataset.
extends: pretrained.yaml
dataset: null
output: runs/corel5k
batch_size: 64
