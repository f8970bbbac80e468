title: 200 stored examples, Split Fashion-MNIST
include: shared/replay_as_on_mnist.yaml
benchmark: split_fashion_mnist
seeds: 5
