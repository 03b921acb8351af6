# A solved head, then low-rank updates of every layer. It wants a GPU.
extends: pretrained.yaml
output: runs/lora
model: facebook/dinov2-base
mode: lora
smallest_crop: 0.5
epochs: 5
batch_size: 32
lr: 2e-4
warmup_epochs: 0.1
weight_decay: 0.01
max_grad_norm: 1
