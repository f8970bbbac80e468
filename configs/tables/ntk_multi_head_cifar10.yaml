title: NTK paper, Table 4 (a head for each task), Split-CIFAR-10
benchmark: split_cifar10
seeds: 10
set: {model.clip_norm: null, data.scenario: task} # Adam needs no clipping, and the paper uses none
short: {data.train_per_class: 500, data.test_per_class: 200}
rows:
  finetune:
    label: Fine-tuning
    published: {acc: 79.2, acc_std: 2.2, forgetting: 16.7, forgetting_std: 2.7}
  si:
    label: SI
    choose: {model.strength: [0.1, 1, 10, 100, 1000, 10000]}
    published: {acc: 83.1, acc_std: 4.0, forgetting: 11.1, forgetting_std: 4.8}
  ewc:
    label: EWC
    choose: {model.strength: [1, 10, 100, 1000, 10000, 100000]}
    published: {acc: 88.4, acc_std: 0.6, forgetting: 1.2, forgetting_std: 0.4}
  lwf_probes:
    label: LwF on probes
    choose: {model.strength: [0.1, 0.3, 1, 3, 10, 30]}
    published: {acc: 89.2, acc_std: 1.2, forgetting: 4.6, forgetting_std: 1.0}
  spectral_k10:
    label: Spectral, k = 10
    method: spectral
    set: {model.k: 10}
    choose: {model.mu: [0.03, 0.1, 0.3, 1, 3, 10]}
    published: {acc: 81.1, acc_std: 1.1, forgetting: 10.4, forgetting_std: 0.9}
  spectral_k50:
    label: Spectral, k = 50
    method: spectral
    set: {model.k: 50}
    choose: {model.mu: [0.03, 0.1, 0.3, 1, 3, 10]}
    published: {acc: 86.3, acc_std: 1.5, forgetting: 7.0, forgetting_std: 1.9}
