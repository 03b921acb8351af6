# Table 3: self-distillation at the teacher's class-distribution-aware temperature.
extends: sd-fixed.yaml
output: runs/cifar100-lt-10/sd-cda-optimal
temperature: cda-optimal
