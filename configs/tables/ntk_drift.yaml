title: NTK paper, Table 3 (drift), Split-MNIST
benchmark: split_mnist
seeds: 5
set: {model.clip_norm: null, model.diagnostics: Diagnostics, model.diagnostics.predict: []} # Adam needs no clipping, and the paper uses none
short: {data.train_per_class: 500, data.test_per_class: 200}
note: The length of the drift on task 1's 50 probes after five tasks, inside and outside its top 10 modes.
columns:
  Vulnerable: tasks.-1.drift.vulnerable
  Other: tasks.-1.drift.other
  Ratio: tasks.-1.drift.ratio
rows:
  finetune:
    label: Fine-tuning
    published: {tasks.-1.drift.vulnerable: 305.1, tasks.-1.drift.other: 142.8}
  ewc:
    label: EWC
    published: {tasks.-1.drift.vulnerable: 262.5, tasks.-1.drift.other: 92.9}
  er:
    label: Replay (100)
    set: {model.memory_size: 100}
    published: {tasks.-1.drift.vulnerable: 278.9, tasks.-1.drift.other: 144.5}
  lwf_probes:
    label: LwF on probes
    published: {tasks.-1.drift.vulnerable: 161.4, tasks.-1.drift.other: 124.4}
  spectral:
    label: Spectral, k = 10, μ = 10
    set: {model.k: 10, model.mu: 10}
    published: {tasks.-1.drift.vulnerable: 2.0, tasks.-1.drift.other: 146.7}
