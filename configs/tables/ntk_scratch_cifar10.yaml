title: NTK paper, Figure 1 (left), Split-CIFAR-10
include: [shared/ntk_on_cifar10.yaml, shared/ntk_scratch.yaml]
seeds: 3
