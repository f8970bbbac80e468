title: Projection paper, Table 2, CIFAR-100 Superclass
benchmark: cifar100_superclass
seeds: 10
set:
  model.threshold: 0.98
  model.threshold_growth: 0.001
  model.basis_examples: 125
  model.layer_examples: [24, 100, 125, 125]
  data.scrambled: true
short: {data.first_tasks: 5, model.epochs: 10}
rows:
  sgp_sgp:
    label: SGP soft, SGP hard
    method: lss_sgp
    set: {model.soft: SGP, model.soft.alpha: 3, model.hard.alpha: 3}
    published: {acc: 59.04, acc_std: 0.03, bwt: -2.3, bwt_std: 0.1}
  lss_sgp:
    label: LSS soft, SGP hard
    method: lss_sgp
    set: {model.soft.alpha: 10, model.hard.alpha: 3}
    published: {acc: 59.51, acc_std: 0.06, bwt: -1.76, bwt_std: 0.03}
  lss_lss:
    label: LSS soft, LSS hard
    method: lss_sgp
    set: {model.soft.alpha: 10, model.hard: LossSensitive, model.hard.alpha: 10}
    published: {acc: 58.01, acc_std: 0.03, bwt: -1.74, bwt_std: 0.06}
  sgp:
    label: SGP
    set: {model.hard.alpha: 3}
    published: {acc: 59.05, acc_std: 0.21, bwt: -1.4, bwt_std: 0.51}
  control:
    label: LSS soft, SGP hard, λ = 0
    method: lss_sgp
    set: {model.soft.alpha: 10, model.hard.alpha: 3, model.soft_weight: 0}
