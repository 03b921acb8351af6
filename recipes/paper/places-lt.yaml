# Table 1 on Places-LT, with a ResNet-152 that starts from ImageNet weights.
# --dataset is the folder with your images and Places_LT_{train,val,test}.txt, or a Hub copy.
extends: imagenet-lt.yaml
output: runs/places-lt
model: timm/resnet152.tv_in1k
model_args: {}
mode: finetune
epochs: 30
batch_size: 128
lr: 0.01
