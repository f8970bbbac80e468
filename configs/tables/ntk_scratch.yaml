title: NTK paper, Figure 1 (left), Split-MNIST
include: [shared/ntk_on_mnist.yaml, shared/ntk_scratch.yaml]
