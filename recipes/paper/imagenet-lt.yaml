# Table 1 on ImageNet-LT, with a ResNet-10. The paper calibrates a published checkpoint; this trains one.
# --dataset is the folder with your images and ImageNet_LT_{train,val,test}.txt, or a Hub copy.
extends: cifar100-lt-10/ce.yaml
dataset: null
long_tail_ratio: null
output: runs/imagenet-lt
model_args: {layers: [1, 1, 1, 1]}
cifar_stem: false
image_size: 224
epochs: 90
batch_size: 256
