# A small, fast model that learns from a larger one.
# cda distill student --teacher runs/pretrained --dataset ID_OR_DIR --output DIR
output: runs/student
model: timm/mobilenetv3_large_100.ra_in1k
image_size: 224
center_crop: false
smallest_crop: 0.5
loss: logit-adjusted
temperature: 2
teacher_sees_augmentation: false  # so it runs once, on each image under its own preprocessing
epochs: 20
lr: 1e-3
warmup_epochs: 1
weight_decay: 0.05
