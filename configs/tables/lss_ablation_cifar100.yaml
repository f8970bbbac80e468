title: Projection paper, Table 2, Split CIFAR-100
benchmark: split_cifar100
seeds: 10
set:
  model.threshold: 0.97
  model.threshold_growth: 0.003
  model.basis_examples: 125
  model.layer_examples: [24, 100, 100, 125, 125]
short: {data.first_tasks: 5, model.epochs: 10}
rows:
  sgp_sgp:
    label: SGP soft, SGP hard
    method: lss_sgp
    choose: {model.soft_weight: [0.001, 0.01, 0.1, 1]}
    set: {model.soft: SGP, model.soft.alpha: 10, model.hard.alpha: 10}
    published: {acc: 76.28, acc_std: 0.07, bwt: -1.01, bwt_std: 0.04}
  lss_sgp:
    label: LSS soft, SGP hard
    method: lss_sgp
    choose: {model.soft_weight: [0.001, 0.01, 0.1, 1]}
    set: {model.soft.alpha: 10, model.hard.alpha: 10}
    published: {acc: 76.62, acc_std: 0.09, bwt: -1.22, bwt_std: 0.05}
  lss_lss:
    label: LSS soft, LSS hard
    method: lss_sgp
    choose: {model.soft_weight: [0.001, 0.01, 0.1, 1]}
    set: {model.soft.alpha: 10, model.hard: LossSensitive, model.hard.alpha: 10}
    published: {acc: 75.12, acc_std: 0.09, bwt: -0.23, bwt_std: 0.06}
  sgp:
    label: SGP
    set: {model.hard.alpha: 5}
    published: {acc: 76.05, acc_std: 0.43, bwt: -1.23, bwt_std: 0.75}
  control:
    label: LSS soft, SGP hard, λ = 0
    method: lss_sgp
    set: {model.soft.alpha: 10, model.hard.alpha: 10, model.soft_weight: 0}
