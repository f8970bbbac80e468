title: NTK paper, Table 6 (probes), Split-MNIST
include: shared/ntk_on_mnist.yaml
note: The spectral penalty grows with the number of probes, so each row chooses its own weight.
set:
  model.clip_norm: null # Adam needs no clipping, and the paper uses none
x_label: probes a task
rows:
  spectral:
    label: Spectral, {value} probes
    series: Spectral
    set: {model.k: 50}
    choose: {model.mu: [0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10]}
    sweep:
      model.probes:
        20: {published: {acc: 71.8, acc_std: 2.4}}
        50: {published: {acc: 84.6, acc_std: 1.2}}
        100: {published: {acc: 87.9, acc_std: 0.7}}
        200: {published: {acc: 88.3, acc_std: 0.4}}
  lwf_probes:
    label: LwF, {value} probes
    series: LwF
    choose: {model.strength: [0.1, 0.3, 1, 3, 10, 30, 100, 300]}
    sweep:
      model.probes:
        20: {published: {acc: 67.1}}
        50: {published: {acc: 80.3, acc_std: 1.4}}
        100: {published: {acc: 87.2}}
        200: {published: {acc: 92.4}}
