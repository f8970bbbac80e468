title: NTK paper, Table 3 (drift), Split-MNIST
include: [shared/ntk_on_mnist.yaml, shared/ntk_drift.yaml]
rows:
  finetune:
    published: {tasks.-1.drift.vulnerable: 305.1, tasks.-1.drift.other: 142.8}
  ewc:
    choose: {model.strength: [1, 10, 100, 1000, 10000, 100000]}
    published: {tasks.-1.drift.vulnerable: 262.5, tasks.-1.drift.other: 92.9}
  er:
    label: Replay (100)
    set: {model.memory_size: 100}
    published: {tasks.-1.drift.vulnerable: 278.9, tasks.-1.drift.other: 144.5}
  lwf_probes:
    choose: {model.strength: [0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3000]}
    published: {tasks.-1.drift.vulnerable: 161.4, tasks.-1.drift.other: 124.4}
  spectral:
    published: {tasks.-1.drift.vulnerable: 2.0, tasks.-1.drift.other: 146.7}
