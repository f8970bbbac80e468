title: Projection paper, Table 2, CIFAR-100 Superclass
include: [shared/lss_on_superclass.yaml, shared/lss_ablation.yaml]
short: {data.first_tasks: 3, model.epochs: 5}
rows:
  sgp_sgp:
    set: {model.soft.alpha: 3, model.hard.alpha: 3}
    published: {acc: 59.04, acc_std: 0.03, bwt: -2.3, bwt_std: 0.1}
  lss_sgp:
    set: {model.soft.alpha: 10, model.hard.alpha: 3}
    published: {acc: 59.51, acc_std: 0.06, bwt: -1.76, bwt_std: 0.03}
  lss_lss:
    set: {model.soft.alpha: 10, model.hard.alpha: 10}
    published: {acc: 58.01, acc_std: 0.03, bwt: -1.74, bwt_std: 0.06}
  sgp:
    set: {model.hard.alpha: 3}
    published: {acc: 59.05, acc_std: 0.21, bwt: -1.4, bwt_std: 0.51}
  control:
    set: {model.soft.alpha: 10, model.hard.alpha: 3}
  lss_sgp_mean:
    label: LSS soft, SGP hard, mean, λ = 1
    method: lss_sgp
    set: {model.soft.alpha: 10, model.hard.alpha: 3, model.soft_reduction: mean, model.soft_weight: 1}
