set:
  model.clip_norm: null # Adam needs no clipping, and the paper uses none
rows:
  finetune:
    label: Fine-tuning
  ewc:
    label: EWC
    choose: {model.strength: [1, 10, 100, 1000, 10000, 100000]}
  si:
    label: SI
    choose: {model.strength: [0.1, 1, 10, 100, 1000, 10000, 100000, 1000000]}
  er:
    label: Replay
    choose: {model.write: [during, after]}
  derpp:
    label: DER++
    choose: {model.alpha: [0.1, 0.5, 2], model.beta: [0.5, 2]}
  lwf_probes:
    label: LwF on probes
    choose: {model.strength: [0.1, 0.3, 1, 3, 10, 30, 100, 300]}
  spectral_k10:
    method: spectral
    set: {model.k: 10}
  spectral:
    label: Spectral, k = 50
    set: {model.k: 50}
    choose: {model.mu: [0.03, 0.1, 0.3, 1, 3, 10]}
