title: Projection paper, Table 2, Split CIFAR-100
include: [shared/lss_on_cifar100.yaml, shared/lss_ablation.yaml]
short: {data.first_tasks: 3, model.epochs: 5}
rows:
  sgp_sgp:
    choose: {model.soft_weight: [0.001, 0.01, 0.1, 1]}
    set: {model.soft.alpha: 10, model.hard.alpha: 10}
    published: {acc: 76.28, acc_std: 0.07, bwt: -1.01, bwt_std: 0.04}
  lss_sgp:
    choose: {model.soft_weight: [0.001, 0.01, 0.1, 1]}
    set: {model.soft.alpha: 10, model.hard.alpha: 10}
    published: {acc: 76.62, acc_std: 0.09, bwt: -1.22, bwt_std: 0.05}
  lss_lss:
    choose: {model.soft_weight: [0.001, 0.01, 0.1, 1]}
    set: {model.soft.alpha: 10, model.hard.alpha: 10}
    published: {acc: 75.12, acc_std: 0.09, bwt: -0.23, bwt_std: 0.06}
  sgp:
    set: {model.hard.alpha: 5}
    published: {acc: 76.05, acc_std: 0.43, bwt: -1.23, bwt_std: 0.75}
  control:
    set: {model.soft.alpha: 10, model.hard.alpha: 10}
