# Table 2: label smoothing.
extends: ce.yaml
output: runs/cifar100-lt-10/ls
loss: ls
