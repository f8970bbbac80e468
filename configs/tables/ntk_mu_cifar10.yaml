title: NTK paper, the μ sweep, Split-CIFAR-10
benchmark: split_cifar10
seeds: 10
set: {model.clip_norm: null} # Adam needs no clipping, and the paper uses none
short: {data.train_per_class: 500, data.test_per_class: 200}
x_label: μ
rows:
  k10_mu0.1: {label: 'k = 10, μ = 0.1', method: spectral, series: k = 10, x: 0.1, set: {model.k: 10, model.mu: 0.1}}
  k10_mu1: {label: 'k = 10, μ = 1', method: spectral, series: k = 10, x: 1, set: {model.k: 10, model.mu: 1}}
  k10_mu10: {label: 'k = 10, μ = 10', method: spectral, series: k = 10, x: 10, set: {model.k: 10, model.mu: 10}}
  k10_mu100: {label: 'k = 10, μ = 100', method: spectral, series: k = 10, x: 100, set: {model.k: 10, model.mu: 100}}
  k50_mu0.1: {label: 'k = 50, μ = 0.1', method: spectral, series: k = 50, x: 0.1, set: {model.k: 50, model.mu: 0.1}}
  k50_mu1: {label: 'k = 50, μ = 1', method: spectral, series: k = 50, x: 1, set: {model.k: 50, model.mu: 1}}
  k50_mu10: {label: 'k = 50, μ = 10', method: spectral, series: k = 50, x: 10, set: {model.k: 50, model.mu: 10}}
  k50_mu100: {label: 'k = 50, μ = 100', method: spectral, series: k = 50, x: 100, set: {model.k: 50, model.mu: 100}}
