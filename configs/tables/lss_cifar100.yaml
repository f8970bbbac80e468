title: Projection paper, Table 1, Split CIFAR-100
include: shared/lss_comparison.yaml
benchmark: split_cifar100
columns: {ACC on stored statistics: with_stored_statistics.acc}
rows:
  joint:
    set: {model.min_lr: 1.0e-5}
    published: {acc: 79.58, acc_std: 0.54}
  owm:
    set: {model.lr: 0.01, model.momentum: 0.9, model.min_lr: 1.0e-5}
    published: {acc: 50.94, acc_std: 0.6, bwt: -30, bwt_std: 1}
  agem:
    set: {model.memory_size: 2000, model.min_lr: 1.0e-5}
    published: {acc: 63.98, acc_std: 1.22, bwt: -15, bwt_std: 2}
  er:
    set: {model.memory_size: 2000, model.min_lr: 1.0e-5}
    published: {acc: 71.73, acc_std: 0.63, bwt: -6, bwt_std: 1}
  adam_nscl:
    published: {acc: 73.77, acc_std: 0.5, bwt: -1.6, bwt_std: 0.51}
  gpm:
    set:
      <<: &bases
        model.threshold: 0.97
        model.threshold_growth: 0.003
        model.basis_examples: 125
        model.layer_examples: [24, 100, 100, 125, 125]
      model.lr: 0.01
      model.min_lr: 1.0e-5
    published: {acc: 72.48, acc_std: 0.4, bwt: -0.9, bwt_std: 0}
  fs_dgpm:
    set:
      model.threshold: 0.97
      model.threshold_growth: 0.003
      model.basis_examples: 125
      model.lr: 0.01
      model.ascent_rate: 0.001
      model.momentum: 0.9
      model.epochs: 50
      model.min_lr: 1.0e-5
    published: {acc: 74.33, acc_std: 0.31, bwt: -2.71, bwt_std: 0.17}
  cgp:
    set: {<<: *bases, model.lr: 0.04, model.similarity: 0.5, model.contrast: 0, model.min_lr: 1.0e-5}
    published: {acc: 74.26, acc_std: 0.38, bwt: -1.48, bwt_std: 0.78}
  gpcns:
    set: {<<: *bases, model.gradient_examples: 14, model.hard.alpha: 5}
    published: {acc: 74.4, acc_std: 0.42, bwt: -2.16, bwt_std: 0.92}
  gpm_gpcns:
    set: {<<: *bases, model.gradient_examples: 14}
    published: {acc: 73.84, acc_std: 0.29, bwt: -0.26, bwt_std: 0.09}
  trgp_gpcns:
    set: {<<: *bases, model.gradient_examples: 14, model.hard.alpha: 1.5, model.min_lr: 1.0e-5}
    published: {acc: 75.58, acc_std: 0.36, bwt: -0.06, bwt_std: 0.33}
  sgp_gpcns:
    set: {<<: *bases, model.gradient_examples: 14, model.hard.alpha: 1.5}
    published: {acc: 76.25, acc_std: 0.38, bwt: -0.13, bwt_std: 0.05}
  trgp:
    set: {<<: *bases, model.lr: 0.01, model.min_lr: 1.0e-5}
    published: {acc: 74.46, acc_std: 0.32, bwt: -0.9, bwt_std: 0.01}
  sgp:
    set: {<<: *bases, model.hard.alpha: 5}
    published: {acc: 76.05, acc_std: 0.43, bwt: -1.23, bwt_std: 0.75}
  lss_trgp:
    set: {<<: *bases, model.soft.alpha: 10}
    choose: {model.soft_weight: [0.001, 0.01, 0.1, 1]}
    published: &lss_trgp {acc: 78.05, acc_std: 0.44, bwt: -0.47, bwt_std: 0.01}
  lss_sgp:
    set: {<<: *bases, model.soft.alpha: 10, model.hard.alpha: 10}
    choose: {model.soft_weight: [0.001, 0.01, 0.1, 1]}
    published: &lss_sgp {acc: 76.62, acc_std: 0.09, bwt: -1.22, bwt_std: 0.05}
  lss_trgp_control: # shows how much of LSS + TRGP's gain comes from its higher rate
    set: {<<: *bases, model.soft.alpha: 10}
  lss_sgp_control:
    set: {<<: *bases, model.soft.alpha: 10, model.hard.alpha: 10}
  lss_trgp_mean: # the paper's own λ, which only the mean over entries can bear
    label: LSS + TRGP, mean, λ = 1
    method: lss_trgp
    set: {<<: *bases, model.soft.alpha: 10, model.soft_reduction: mean, model.soft_weight: 1}
    published: *lss_trgp
  lss_sgp_mean:
    label: LSS + SGP, mean, λ = 1
    method: lss_sgp
    set: {<<: *bases, model.soft.alpha: 10, model.hard.alpha: 10, model.soft_reduction: mean, model.soft_weight: 1}
    published: *lss_sgp
  dfsgp: # not in the paper: the settings and figures are from its authors' log
    label: DFSGP
    set: {<<: *bases, model.threshold: 0.99, model.threshold_growth: 0, model.mixup_weight: 0.001}
    published: {acc: 76.5, acc_std: 0.61, bwt: -0.64, bwt_std: 0.47}
