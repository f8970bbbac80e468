title: 200 stored examples, Split-CIFAR-10
include: shared/replay_as_on_mnist.yaml
benchmark: split_cifar10
seeds: 3
