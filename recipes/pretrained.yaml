# The recommended start: a linear head on frozen DINOv2 features, calibrated with `auto`.
# For your own data: cda train recipes/pretrained.yaml --dataset ID_OR_DIR --output DIR
dataset: uoft-cs/cifar100
output: runs/pretrained
model: facebook/dinov2-small
mode: head
image_size: 224
center_crop: false
epochs: 40
batch_size: 256
lr: 1e-3
weight_decay: 0.05
