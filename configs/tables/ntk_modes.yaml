title: NTK paper, Table 7 (k, at μ = 1), Split-MNIST
include: shared/ntk_on_mnist.yaml
set:
  model.clip_norm: null # Adam needs no clipping, and the paper uses none
x_label: k
rows:
  k{value}:
    label: k = {value}
    method: spectral
    set: {model.mu: 1}
    sweep:
      model.k:
        1: {published: {acc: 43.2, acc_std: 7.8}}
        5: {published: {acc: 72.7, acc_std: 5.8}}
        10: {published: {acc: 79.6, acc_std: 1.2}}
        20: {published: {acc: 82.1, acc_std: 0.7}}
        50: {published: {acc: 84.6, acc_std: 0.5}}
        100: {published: {acc: 83.2, acc_std: 0.2}}
