# Multi-label tagging on Corel-5k (Duygulu et al., 2002). Pass the data set with --dataset.
extends: pretrained.yaml
dataset: null
output: runs/corel5k
calibration_from_train: 0.1  # the test split has only 499 images, so all of them are scored
loss: bce
batch_size: 64
