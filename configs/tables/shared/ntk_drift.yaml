set:
  model.clip_norm: null # Adam needs no clipping, and the paper uses none
  model.diagnostics: Diagnostics
  model.diagnostics.predict: []
note: The length of the drift on task 1's 50 probes after five tasks, inside and outside its top 10 modes.
columns:
  Vulnerable: tasks.-1.drift.vulnerable
  Other: tasks.-1.drift.other
  Ratio: tasks.-1.drift.ratio
rows:
  finetune:
    label: Fine-tuning
  ewc:
    label: EWC
  er:
  lwf_probes:
    label: LwF on probes
  spectral:
    label: Spectral, k = 10, μ = 10
    set: {model.k: 10, model.mu: 10}
