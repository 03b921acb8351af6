# Table 2: class-distribution-aware label smoothing.
extends: ce.yaml
output: runs/cifar100-lt-10/cda-ls
loss: cda-ls
