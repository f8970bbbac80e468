title: Adapting DINOv2 ViT-S to 50 classes of CIFAR-100 in 5 tasks
note: >
  Labels 0 to 49, with the first 20 training and 20 test images of each. The rest is as on Signs, but best_adapter keeps the settings
  that were chosen there, while each rival has four new trials.
benchmark: adapters_cifar100
include: shared/adapters.yaml
