title: Projection paper, Figure 6d, CIFAR-100 Superclass
benchmark: cifar100_superclass
seeds: 1
x_label: λ
columns: {Validation ACC: validation_acc}
set:
  model.threshold: 0.98
  model.threshold_growth: 0.001
  model.basis_examples: 125
  model.layer_examples: [24, 100, 125, 125]
  data.scrambled: true
short: {data.first_tasks: 5, model.epochs: 10}
rows:
  squared_0:
    label: λ = 0
    method: lss_sgp
    series: Eq. 3
    x: 0
    set: {model.soft.alpha: 10, model.hard.alpha: 3, model.soft_weight: 0}
  squared_0.001:
    label: λ = 0.001
    method: lss_sgp
    series: Eq. 3
    x: 0.001
    set: {model.soft.alpha: 10, model.hard.alpha: 3, model.soft_weight: 0.001}
  squared_0.01:
    label: λ = 0.01
    method: lss_sgp
    series: Eq. 3
    x: 0.01
    set: {model.soft.alpha: 10, model.hard.alpha: 3, model.soft_weight: 0.01}
  squared_0.1:
    label: λ = 0.1
    method: lss_sgp
    series: Eq. 3
    x: 0.1
    set: {model.soft.alpha: 10, model.hard.alpha: 3, model.soft_weight: 0.1}
  squared_1:
    label: λ = 1
    method: lss_sgp
    series: Eq. 3
    x: 1
    set: {model.soft.alpha: 10, model.hard.alpha: 3, model.soft_weight: 1}
  squared_10:
    label: λ = 10
    method: lss_sgp
    series: Eq. 3
    x: 10
    set: {model.soft.alpha: 10, model.hard.alpha: 3, model.soft_weight: 10}
  squared_150:
    label: λ = 150
    method: lss_sgp
    series: Eq. 3
    x: 150
    set: {model.soft.alpha: 10, model.hard.alpha: 3, model.soft_weight: 150}
  unsquared_0.001:
    label: λ = 0.001, unsquared
    method: lss_sgp
    series: Appendix D.4
    x: 0.001
    set: {model.soft.alpha: 10, model.hard.alpha: 3, model.soft_weight: 0.001, model.soft_squared: false}
  unsquared_0.01:
    label: λ = 0.01, unsquared
    method: lss_sgp
    series: Appendix D.4
    x: 0.01
    set: {model.soft.alpha: 10, model.hard.alpha: 3, model.soft_weight: 0.01, model.soft_squared: false}
  unsquared_0.1:
    label: λ = 0.1, unsquared
    method: lss_sgp
    series: Appendix D.4
    x: 0.1
    set: {model.soft.alpha: 10, model.hard.alpha: 3, model.soft_weight: 0.1, model.soft_squared: false}
  unsquared_1:
    label: λ = 1, unsquared
    method: lss_sgp
    series: Appendix D.4
    x: 1
    set: {model.soft.alpha: 10, model.hard.alpha: 3, model.soft_weight: 1, model.soft_squared: false}
