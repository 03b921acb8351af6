# The baseline of tables 1 to 3 in Islam et al. (2021). Its report holds the TS and CDA-TS rows of table 1.
dataset: uoft-cs/cifar100
long_tail_ratio: 10
output: runs/cifar100-lt-10/ce
model: resnet18
mode: scratch
cifar_stem: true
image_size: 32
epochs: 200
batch_size: 1024
optimizer: momentum
momentum: 0.9
lr: 0.1
method: cda-ts
tace_bins: 15
uce_bins: 15
# The paper does not state these two.
weight_decay: 5e-4
scheduler: cosine
