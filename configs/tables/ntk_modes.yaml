title: NTK paper, Table 7 (k, at μ = 1), Split-MNIST
benchmark: split_mnist
seeds: 5
set: {model.clip_norm: null} # Adam needs no clipping, and the paper uses none
short: {data.train_per_class: 500, data.test_per_class: 200}
x_label: k
rows:
  k1: {label: k = 1, method: spectral, x: 1, set: {model.k: 1, model.mu: 1}, published: {acc: 43.2, acc_std: 7.8}}
  k5: {label: k = 5, method: spectral, x: 5, set: {model.k: 5, model.mu: 1}, published: {acc: 72.7, acc_std: 5.8}}
  k10: {label: k = 10, method: spectral, x: 10, set: {model.k: 10, model.mu: 1}, published: {acc: 79.6, acc_std: 1.2}}
  k20: {label: k = 20, method: spectral, x: 20, set: {model.k: 20, model.mu: 1}, published: {acc: 82.1, acc_std: 0.7}}
  k50: {label: k = 50, method: spectral, x: 50, set: {model.k: 50, model.mu: 1}, published: {acc: 84.6, acc_std: 0.5}}
  k100: {label: k = 100, method: spectral, x: 100, set: {model.k: 100, model.mu: 1}, published: {acc: 83.2, acc_std: 0.2}}
