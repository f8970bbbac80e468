title: NTK paper, Table 2 (shared head), Split-CIFAR-10
benchmark: split_cifar10
seeds: 10
set: {model.clip_norm: null} # Adam needs no clipping, and the paper uses none
short: {data.train_per_class: 500, data.test_per_class: 200}
rows:
  finetune:
    label: Fine-tuning
    published: {acc: 17.5, forgetting: 85.8}
  ewc:
    label: EWC
    choose: {model.strength: [1, 10, 100, 1000, 10000, 100000]}
    published: {acc: 18.7, forgetting: 88.7}
  si:
    label: SI
    choose: {model.strength: [0.1, 1, 10, 100, 1000, 10000, 100000, 1000000]}
    published: {acc: 17.8, forgetting: 85.5}
  er:
    label: Replay
    choose: {model.write: [during, after]}
    published: {acc: 21.5, forgetting: 82.7}
  derpp:
    label: DER++
    choose: {model.alpha: [0.1, 0.5, 2], model.beta: [0.5, 2]}
    published: {acc: 28.4, forgetting: 78.6}
  lwf_probes:
    label: LwF on probes
    choose: {model.strength: [0.1, 0.3, 1, 3, 10, 30, 100, 300]}
    published: {acc: 29.0, acc_std: 2.0, forgetting: 77.4, forgetting_std: 2.4}
  spectral_k10:
    label: Spectral, k = 10, μ = 1
    method: spectral
    set: {model.k: 10, model.mu: 1}
    published: {acc: 32.0, acc_std: 2.1, forgetting: 51.6, forgetting_std: 5.1}
  spectral:
    label: Spectral, k = 50
    set: {model.k: 50}
    choose: {model.mu: [0.03, 0.1, 0.3, 1, 3, 10]}
