set:
  model.clip_norm: null # Adam needs no clipping, and the paper uses none
  data.scenario: task
rows:
  finetune:
    label: Fine-tuning
  si:
    label: SI
    choose: {model.strength: [0.1, 1, 10, 100, 1000, 10000]}
  ewc:
    label: EWC
    choose: {model.strength: [1, 10, 100, 1000, 10000, 100000]}
  lwf_probes:
    label: LwF on probes
    choose: {model.strength: [0.1, 0.3, 1, 3, 10, 30]}
  spectral_k10:
    label: Spectral, k = 10
    method: spectral
    set: {model.k: 10}
    choose: {model.mu: [0.03, 0.1, 0.3, 1, 3, 10]}
  spectral_k50:
    label: Spectral, k = 50
    method: spectral
    set: {model.k: 50}
    choose: {model.mu: [0.03, 0.1, 0.3, 1, 3, 10]}
