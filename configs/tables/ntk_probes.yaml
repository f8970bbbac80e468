title: NTK paper, Table 6 (probes), Split-MNIST
benchmark: split_mnist
note: The spectral penalty grows with the number of probes, so each row chooses its own weight.
seeds: 5
set: {model.clip_norm: null} # Adam needs no clipping, and the paper uses none
short: {data.train_per_class: 500, data.test_per_class: 200}
x_label: probes a task
rows:
  spectral_20:
    label: Spectral, 20 probes
    method: spectral
    series: Spectral
    x: 20
    set: {model.probes: 20, model.k: 50}
    choose: {model.mu: [0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10]}
    published: {acc: 71.8, acc_std: 2.4}
  spectral_50:
    label: Spectral, 50 probes
    method: spectral
    series: Spectral
    x: 50
    set: {model.probes: 50, model.k: 50}
    choose: {model.mu: [0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10]}
    published: {acc: 84.6, acc_std: 1.2}
  spectral_100:
    label: Spectral, 100 probes
    method: spectral
    series: Spectral
    x: 100
    set: {model.probes: 100, model.k: 50}
    choose: {model.mu: [0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10]}
    published: {acc: 87.9, acc_std: 0.7}
  spectral_200:
    label: Spectral, 200 probes
    method: spectral
    series: Spectral
    x: 200
    set: {model.probes: 200, model.k: 50}
    choose: {model.mu: [0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10]}
    published: {acc: 88.3, acc_std: 0.4}
  lwf_probes_20:
    label: LwF, 20 probes
    method: lwf_probes
    series: LwF
    x: 20
    set: {model.probes: 20}
    choose: {model.strength: [0.1, 0.3, 1, 3, 10, 30, 100, 300]}
    published: {acc: 67.1}
  lwf_probes_50:
    label: LwF, 50 probes
    method: lwf_probes
    series: LwF
    x: 50
    set: {model.probes: 50}
    choose: {model.strength: [0.1, 0.3, 1, 3, 10, 30, 100, 300]}
    published: {acc: 80.3, acc_std: 1.4}
  lwf_probes_100:
    label: LwF, 100 probes
    method: lwf_probes
    series: LwF
    x: 100
    set: {model.probes: 100}
    choose: {model.strength: [0.1, 0.3, 1, 3, 10, 30, 100, 300]}
    published: {acc: 87.2}
  lwf_probes_200:
    label: LwF, 200 probes
    method: lwf_probes
    series: LwF
    x: 200
    set: {model.probes: 200}
    choose: {model.strength: [0.1, 0.3, 1, 3, 10, 30, 100, 300]}
    published: {acc: 92.4}
