title: Projection paper, Table 2, Split MiniImageNet
include: [shared/lss_on_miniimagenet.yaml, shared/lss_ablation.yaml]
rows:
  sgp_sgp:
    choose: {model.soft_weight: [0.001, 0.01, 0.1, 1]}
    set: {model.soft.alpha: 5, model.hard.alpha: 5}
    published: {acc: 66.72, acc_std: 0.6, bwt: -0.71, bwt_std: 0.42}
  lss_sgp:
    choose: {model.soft_weight: [0.001, 0.01, 0.1, 1]}
    set: {model.soft.alpha: 5, model.hard.alpha: 5}
    published: {acc: 67.45, acc_std: 0.75, bwt: -0.1, bwt_std: 0.83}
  lss_lss:
    choose: {model.soft_weight: [0.001, 0.01, 0.1, 1]}
    set: {model.soft.alpha: 5, model.hard.alpha: 5}
    published: {acc: 65.91, acc_std: 0.62, bwt: 0.3, bwt_std: 0.23}
  sgp:
    set: {model.hard.alpha: 1}
    published: {acc: 62.83, acc_std: 0.33, bwt: -1.12, bwt_std: 0.98}
  control:
    set: {model.soft.alpha: 5, model.hard.alpha: 5}
