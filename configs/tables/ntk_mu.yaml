title: NTK paper, the μ sweep, Split-MNIST
include: [shared/ntk_on_mnist.yaml, shared/ntk_mu.yaml]
