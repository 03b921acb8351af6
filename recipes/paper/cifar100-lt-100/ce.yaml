# The baseline of tables 1 and 2 at ratio 100.
extends: ../cifar100-lt-10/ce.yaml
long_tail_ratio: 100
output: runs/cifar100-lt-100/ce
