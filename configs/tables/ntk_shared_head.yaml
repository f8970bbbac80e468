title: NTK paper, Table 2 (shared head), Split-MNIST
include: [shared/ntk_on_mnist.yaml, shared/ntk_shared_head.yaml]
note: The published figure for k = 50 is that of the paper's Table 7.
rows:
  finetune:
    published: {acc: 19.7, forgetting: 99.6}
  ewc:
    published: {acc: 19.8, forgetting: 99.5}
  si:
    published: {acc: 22.2, forgetting: 96.4}
  er:
    published: {acc: 56.7, forgetting: 53.3}
  derpp:
    choose: {model.alpha: [2, 8, 32, 128, 512], model.beta: [2, 8, 32]}
    published: {acc: 65.9, forgetting: 42.0}
  lwf_probes:
    choose: {model.strength: [1, 30, 300, 3000, 10000, 30000, 100000]}
    published: {acc: 80.3, acc_std: 1.4, forgetting: 23.9, forgetting_std: 1.8}
  spectral_k10:
    label: Spectral, k = 10, μ = 10
    set: {model.mu: 10}
    published: {acc: 77.9, acc_std: 3.0, forgetting: 11.3, forgetting_std: 0.5}
  spectral:
    published: {acc: 84.6, acc_std: 0.5}
