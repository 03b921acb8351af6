# Table 3: self-distillation at a fixed temperature. Train ce.yaml first.
extends: ce.yaml
output: runs/cifar100-lt-10/sd-fixed
teacher: runs/cifar100-lt-10/ce
temperature: 4
