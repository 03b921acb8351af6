# From scratch at ratio 100, with what the paper leaves out: strong augmentation, a rebalancing loss and `auto`.
extends: paper/cifar100-lt-100/ce.yaml
output: runs/cifar100-lt-scratch
auto_augment: original
loss: balanced-softmax
epochs: 400
batch_size: 128
warmup_epochs: 5
method: auto
