title: NTK paper, Table 4 (a head for each task), Split-MNIST
benchmark: split_mnist
seeds: 5
set: {model.clip_norm: null, data.scenario: task} # Adam needs no clipping, and the paper uses none
short: {data.train_per_class: 500, data.test_per_class: 200}
rows:
  finetune:
    label: Fine-tuning
    published: {acc: 92.2, acc_std: 2.3, forgetting: 9.4, forgetting_std: 2.8}
  si:
    label: SI
    choose: {model.strength: [0.1, 1, 10, 100, 1000, 10000]}
    published: {acc: 97.3, acc_std: 0.8, forgetting: 3.0, forgetting_std: 0.9}
  ewc:
    label: EWC
    choose: {model.strength: [1, 10, 100, 1000, 10000, 100000]}
    published: {acc: 98.4, acc_std: 0.7, forgetting: 1.7, forgetting_std: 0.9}
  lwf_probes:
    label: LwF on probes
    choose: {model.strength: [0.1, 0.3, 1, 3, 10, 30]}
    published: {acc: 99.3, acc_std: 0.1, forgetting: 0.5, forgetting_std: 0.1}
  spectral_k10:
    label: Spectral, k = 10
    method: spectral
    set: {model.k: 10}
    choose: {model.mu: [0.03, 0.1, 0.3, 1, 3, 10]}
    published: {acc: 99.1, acc_std: 0.2, forgetting: 0.5, forgetting_std: 0.2}
  spectral_k50:
    label: Spectral, k = 50
    method: spectral
    set: {model.k: 50}
    choose: {model.mu: [0.03, 0.1, 0.3, 1, 3, 10]}
    published: {acc: 99.4, acc_std: 0.1, forgetting: 0.4, forgetting_std: 0.1}
