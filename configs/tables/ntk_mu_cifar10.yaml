title: NTK paper, the μ sweep, Split-CIFAR-10
include: [shared/ntk_on_cifar10.yaml, shared/ntk_mu.yaml]
