# Table 2: label smoothing.
extends: ce.yaml
output: runs/cifar100-lt-100/ls
loss: ls
