title: Projection paper, Table 2, Split MiniImageNet
benchmark: split_miniimagenet
seeds: 10
set:
  model.threshold: 0.985
  model.threshold_growth: 0
  model.basis_examples: 100
  model.layer_examples: [10, 10, 10, 10, 10, 10, 10, 10, 10, 50, 50, 50, 50, 100, 100, 100, 100, 100, 100, 100]
short: {data.first_tasks: 5, model.epochs: 10}
rows:
  sgp_sgp:
    label: SGP soft, SGP hard
    method: lss_sgp
    choose: {model.soft_weight: [0.001, 0.01, 0.1, 1]}
    set: {model.soft: SGP, model.soft.alpha: 5, model.hard.alpha: 5}
    published: {acc: 66.72, acc_std: 0.6, bwt: -0.71, bwt_std: 0.42}
  lss_sgp:
    label: LSS soft, SGP hard
    method: lss_sgp
    choose: {model.soft_weight: [0.001, 0.01, 0.1, 1]}
    set: {model.soft.alpha: 5, model.hard.alpha: 5}
    published: {acc: 67.45, acc_std: 0.75, bwt: -0.1, bwt_std: 0.83}
  lss_lss:
    label: LSS soft, LSS hard
    method: lss_sgp
    choose: {model.soft_weight: [0.001, 0.01, 0.1, 1]}
    set: {model.soft.alpha: 5, model.hard: LossSensitive, model.hard.alpha: 5}
    published: {acc: 65.91, acc_std: 0.62, bwt: 0.3, bwt_std: 0.23}
  sgp:
    label: SGP
    set: {model.hard.alpha: 1}
    published: {acc: 62.83, acc_std: 0.33, bwt: -1.12, bwt_std: 0.98}
  control:
    label: LSS soft, SGP hard, λ = 0
    method: lss_sgp
    set: {model.soft.alpha: 5, model.hard.alpha: 5, model.soft_weight: 0}
