title: NTK paper, Table 4 (a head for each task), Split-MNIST
include: [shared/ntk_on_mnist.yaml, shared/ntk_multi_head.yaml]
rows:
  finetune:
    published: {acc: 92.2, acc_std: 2.3, forgetting: 9.4, forgetting_std: 2.8}
  si:
    published: {acc: 97.3, acc_std: 0.8, forgetting: 3.0, forgetting_std: 0.9}
  ewc:
    published: {acc: 98.4, acc_std: 0.7, forgetting: 1.7, forgetting_std: 0.9}
  lwf_probes:
    published: {acc: 99.3, acc_std: 0.1, forgetting: 0.5, forgetting_std: 0.1}
  spectral_k10:
    published: {acc: 99.1, acc_std: 0.2, forgetting: 0.5, forgetting_std: 0.2}
  spectral_k50:
    published: {acc: 99.4, acc_std: 0.1, forgetting: 0.4, forgetting_std: 0.1}
