benchmark: frozen_cifar100
seeds: 3
set: {model.clip_norm: null} # Adam needs no clipping, and the paper uses none
short: {data.train_per_class: 20, data.test_per_class: 10}
rows:
  finetune:
    label: Fine-tuning
  ewc:
    label: EWC
  ogd:
    label: OGD
  gpm:
    label: GPM, threshold {value}
    set: {model.threshold_growth: 0}
    sweep: {model.threshold: [0.9, 0.95, 0.99]}
  lwf_probes:
    label: LwF on 20 probes
    set: {model.probes: 20}
  spectral:
    label: Spectral, k = 100, 20 probes
    set: {model.probes: 20, model.k: 100}
  class_means:
    label: Class means
  ridge:
    label: Ridge
  ranpac:
    label: RanPAC
