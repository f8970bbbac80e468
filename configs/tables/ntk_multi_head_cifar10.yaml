title: NTK paper, Table 4 (a head for each task), Split-CIFAR-10
include: [shared/ntk_on_cifar10.yaml, shared/ntk_multi_head.yaml]
rows:
  finetune:
    published: {acc: 79.2, acc_std: 2.2, forgetting: 16.7, forgetting_std: 2.7}
  si:
    published: {acc: 83.1, acc_std: 4.0, forgetting: 11.1, forgetting_std: 4.8}
  ewc:
    published: {acc: 88.4, acc_std: 0.6, forgetting: 1.2, forgetting_std: 0.4}
  lwf_probes:
    published: {acc: 89.2, acc_std: 1.2, forgetting: 4.6, forgetting_std: 1.0}
  spectral_k10:
    published: {acc: 81.1, acc_std: 1.1, forgetting: 10.4, forgetting_std: 0.9}
  spectral_k50:
    published: {acc: 86.3, acc_std: 1.5, forgetting: 7.0, forgetting_std: 1.9}
