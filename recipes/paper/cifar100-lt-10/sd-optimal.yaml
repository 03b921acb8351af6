# Table 3: self-distillation at the teacher's optimal temperature.
extends: sd-fixed.yaml
output: runs/cifar100-lt-10/sd-optimal
temperature: optimal
