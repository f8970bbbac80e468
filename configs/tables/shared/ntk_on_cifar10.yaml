# The NTK paper's tables on Split-CIFAR-10.
benchmark: split_cifar10
seeds: 10
short: {data.train_per_class: 500, data.test_per_class: 200}
