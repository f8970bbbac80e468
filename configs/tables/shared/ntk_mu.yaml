set:
  model.clip_norm: null # Adam needs no clipping, and the paper uses none
x_label: μ
rows:
  k10_mu{value}:
    label: k = 10, μ = {value}
    method: spectral
    series: k = 10
    set: {model.k: 10}
    sweep: {model.mu: [0.1, 1, 10, 100]}
  k50_mu{value}:
    label: k = 50, μ = {value}
    method: spectral
    series: k = 50
    set: {model.k: 50}
    sweep: {model.mu: [0.1, 1, 10, 100]}
