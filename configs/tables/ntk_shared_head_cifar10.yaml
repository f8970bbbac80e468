title: NTK paper, Table 2 (shared head), Split-CIFAR-10
include: [shared/ntk_on_cifar10.yaml, shared/ntk_shared_head.yaml]
rows:
  finetune:
    published: {acc: 17.5, forgetting: 85.8}
  ewc:
    published: {acc: 18.7, forgetting: 88.7}
  si:
    published: {acc: 17.8, forgetting: 85.5}
  er:
    published: {acc: 21.5, forgetting: 82.7}
  derpp:
    published: {acc: 28.4, forgetting: 78.6}
  lwf_probes:
    published: {acc: 29.0, acc_std: 2.0, forgetting: 77.4, forgetting_std: 2.4}
  spectral_k10:
    label: Spectral, k = 10, μ = 1
    set: {model.mu: 1}
    published: {acc: 32.0, acc_std: 2.1, forgetting: 51.6, forgetting_std: 5.1}
