# The NTK paper's tables on Split-MNIST.
benchmark: split_mnist
seeds: 5
set: {model.network.hidden: [256, 256], model.epochs: 5} # the protocol that ntk_protocol.yaml chose
short: {data.train_per_class: 500, data.test_per_class: 200}
