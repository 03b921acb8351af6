# The recommended start: a linear head on frozen DINOv2 features, solved and calibrated on the training rows alone.
# cda train pretrained --dataset ID_OR_DIR --output DIR
dataset: uoft-cs/cifar100
output: runs/pretrained
model: facebook/dinov2-small
mode: head
image_size: 224
center_crop: false
# Only for a head that trains by steps, because it has a teacher or another loss.
epochs: 40
batch_size: 256
lr: 1e-3
weight_decay: 0.05
