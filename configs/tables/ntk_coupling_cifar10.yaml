title: NTK paper, Appendix C, Split-CIFAR-10
include: [shared/ntk_on_cifar10.yaml, shared/ntk_coupling.yaml]
seeds: 3
note: Each pair of tasks is learnt alone, by fine-tuning under a shared head. The paper has ρ = 0.36.
