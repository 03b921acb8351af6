# A small ResNet on a long-tailed cut of the handwritten digits that scikit-learn ships.
dataset: builtin:digits
long_tail_ratio: 30
model: resnet18
model_args: {layers: [1, 1, 1, 1], channels: [16, 32, 32, 64]}
mode: scratch
image_size: 32
crop_padding: 1
flip: false
epochs: 15
batch_size: 32
lr: 3e-3
