title: NTK paper, Appendix C, Split-MNIST
include: [shared/ntk_on_mnist.yaml, shared/ntk_coupling.yaml]
note: Each pair of tasks is learnt alone, by fine-tuning under a shared head. The paper has ρ = 0.88.
