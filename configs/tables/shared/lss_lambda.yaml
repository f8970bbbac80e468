seeds: 1
x_label: λ
rows:
  squared:
    label: λ = {value}
    method: lss_sgp
    series: Eq. 3
    sweep: {model.soft_weight: [0, 0.001, 0.01, 0.1, 1, 10, 150]}
  unsquared:
    label: λ = {value}, unsquared
    method: lss_sgp
    series: Appendix D.4
    set: {model.soft_squared: false}
    sweep: {model.soft_weight: [0.001, 0.01, 0.1, 1]}
  mean:
    label: λ = {value}, mean over entries
    method: lss_sgp
    series: Mean over entries
    set: {model.soft_reduction: mean}
    sweep: {model.soft_weight: [1, 10, 50, 150]}
