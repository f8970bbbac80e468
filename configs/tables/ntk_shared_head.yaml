title: NTK paper, Table 2 (shared head), Split-MNIST
benchmark: split_mnist
seeds: 5
set: {model.clip_norm: null} # Adam needs no clipping, and the paper uses none
short: {data.train_per_class: 500, data.test_per_class: 200}
note: The published figure for k = 50 is that of the paper's Table 7.
rows:
  finetune:
    label: Fine-tuning
    published: {acc: 19.7, forgetting: 99.6}
  ewc:
    label: EWC
    choose: {model.strength: [1, 10, 100, 1000, 10000, 100000]}
    published: {acc: 19.8, forgetting: 99.5}
  si:
    label: SI
    choose: {model.strength: [0.1, 1, 10, 100, 1000, 10000, 100000, 1000000]}
    published: {acc: 22.2, forgetting: 96.4}
  er:
    label: Replay
    choose: {model.write: [during, after]}
    published: {acc: 56.7, forgetting: 53.3}
  derpp:
    label: DER++
    choose: {model.alpha: [0.1, 0.5, 2], model.beta: [0.5, 2]}
    published: {acc: 65.9, forgetting: 42.0}
  lwf_probes:
    label: LwF on probes
    choose: {model.strength: [0.1, 0.3, 1, 3, 10, 30, 100, 300]}
    published: {acc: 80.3, acc_std: 1.4, forgetting: 23.9, forgetting_std: 1.8}
  spectral_k10:
    label: Spectral, k = 10, μ = 10
    method: spectral
    set: {model.k: 10, model.mu: 10}
    published: {acc: 77.9, acc_std: 3.0, forgetting: 11.3, forgetting_std: 0.5}
  spectral:
    label: Spectral, k = 50
    set: {model.k: 50}
    choose: {model.mu: [0.03, 0.1, 0.3, 1, 3, 10]}
    published: {acc: 84.6, acc_std: 0.5}
