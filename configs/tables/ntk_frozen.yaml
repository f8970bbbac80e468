title: NTK paper, frozen ResNet-18 on CIFAR-100
note: The paper gives 9.7 to 10.1 for GPM over its thresholds.
benchmark: frozen_cifar100
seeds: 3
set: {model.clip_norm: null} # Adam needs no clipping, and the paper uses none
short: {data.train_per_class: 20, data.test_per_class: 10}
rows:
  finetune:
    label: Fine-tuning
  ewc:
    label: EWC
    choose: {model.strength: [0.01, 0.1, 0.3, 1, 3, 10, 100, 1000, 10000, 100000]}
    published: {acc: 9.9}
  ogd:
    label: OGD
  gpm_0.9:
    label: GPM, threshold 0.9
    method: gpm
    set: {model.threshold: 0.9, model.threshold_growth: 0}
  gpm_0.95:
    label: GPM, threshold 0.95
    method: gpm
    set: {model.threshold: 0.95, model.threshold_growth: 0}
  gpm_0.99:
    label: GPM, threshold 0.99
    method: gpm
    set: {model.threshold: 0.99, model.threshold_growth: 0}
  lwf_probes:
    label: LwF on 20 probes
    set: {model.probes: 20}
    choose: {model.strength: [0.1, 0.3, 1, 3, 10, 30]}
    published: {acc: 39.8, acc_std: 1.2}
  spectral:
    label: Spectral, k = 100, 20 probes
    set: {model.probes: 20, model.k: 100}
    choose: {model.mu: [0.03, 0.1, 0.3, 1, 3, 10]}
    published: {acc: 39.9, acc_std: 1.5}
  class_means:
    label: Class means
  ridge:
    label: Ridge
  ranpac:
    label: RanPAC
