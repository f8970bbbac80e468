title: NTK paper, Table 5 (drift), Split-CIFAR-10
benchmark: split_cifar10
seeds: 10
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
    published: {tasks.-1.drift.vulnerable: 146.6, tasks.-1.drift.other: 106.1}
  ewc:
    label: EWC
    published: {tasks.-1.drift.vulnerable: 425.4, tasks.-1.drift.other: 263.3}
  er:
    label: Replay (200)
    set: {model.memory_size: 200}
    published: {tasks.-1.drift.vulnerable: 302.1, tasks.-1.drift.other: 203.7}
  lwf_probes:
    label: LwF on probes
    published: {tasks.-1.drift.vulnerable: 139.5, tasks.-1.drift.other: 76.6}
  spectral:
    label: Spectral, k = 10, μ = 10
    set: {model.k: 10, model.mu: 10}
    published: {tasks.-1.drift.vulnerable: 30.8, tasks.-1.drift.other: 52.6}
