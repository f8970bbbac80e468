title: Projection paper, Table 1, Split MiniImageNet
include: shared/lss_comparison.yaml
benchmark: split_miniimagenet
columns: {ACC on stored statistics: with_stored_statistics.acc}
rows:
  joint:
    published: {acc: 69.46, acc_std: 0.62}
  owm:
    set: {model.momentum: 0.9}
    published: {acc: 47.48, acc_std: 1.28, bwt: -12, bwt_std: 3}
  agem:
    set: {model.memory_size: 500}
    published: {acc: 57.24, acc_std: 0.72, bwt: -12, bwt_std: 1}
  er:
    set: {model.memory_size: 500}
    published: {acc: 58.94, acc_std: 0.85, bwt: -7, bwt_std: 1}
  adam_nscl:
    set: {model.lr: 5.0e-5, model.null_factor: 30}
    published: {acc: 59.07, acc_std: 1.1, bwt: -4.9, bwt_std: 1.32}
  gpm:
    set:
      <<: &bases
        model.threshold: 0.985
        model.threshold_growth: 0
        model.basis_examples: 100
        model.layer_examples: [10, 10, 10, 10, 10, 10, 10, 10, 10, 50, 50, 50, 50, 100, 100, 100, 100, 100, 100, 100]
    published: {acc: 60.41, acc_std: 0.61, bwt: -0.7, bwt_std: 0.4}
  fs_dgpm:
    set:
      model.threshold: 0.985
      model.threshold_growth: 0
      model.basis_examples: 100
      model.ascent_rate: 0.01
      model.momentum: 0.9
      model.epochs: 50
    published: {acc: 61.03, acc_std: 1.08, bwt: -1.96, bwt_std: 0.78}
  cgp:
    set: {<<: *bases}
    published: {acc: 60.82, acc_std: 0.55, bwt: -0.33, bwt_std: 0.21}
  gpcns:
    set: {<<: *bases, model.gradient_examples: 18, model.hard.alpha: 3}
    published: {acc: 63.78, acc_std: 0.62, bwt: -2.84, bwt_std: 1.15}
  gpm_gpcns:
    set: {<<: *bases, model.gradient_examples: 18}
    published: {acc: 61.26, acc_std: 0.44, bwt: -1.25, bwt_std: 0.36}
  trgp_gpcns:
    set:
      <<: *bases
      model.gradient_examples: 18
      model.trust_region.examples: 500
      model.trust_region.layers: [0, 1, 2, 3, 4, 5, 6, 8, 9, 10, 11, 13, 14, 15, 16, 18, 19]
      model.hard.alpha: 1
    published: {acc: 66.07, acc_std: 0.47, bwt: 0.03, bwt_std: 0.29}
  sgp_gpcns:
    set: {<<: *bases, model.gradient_examples: 18, model.hard.alpha: 1}
    published: {acc: 63.98, acc_std: 0.53, bwt: -0.81, bwt_std: 0.31}
  trgp:
    set:
      <<: *bases
      model.trust_region.examples: 500
      model.trust_region.layers: [0, 1, 2, 3, 4, 5, 6, 8, 9, 10, 11, 13, 14, 15, 16, 18, 19]
    published: {acc: 61.78, acc_std: 0.6, bwt: -0.5, bwt_std: 0.6}
  sgp:
    set: {<<: *bases, model.hard.alpha: 1}
    published: {acc: 62.83, acc_std: 0.33, bwt: -1.12, bwt_std: 0.98}
  lss_trgp:
    set: &with_trgp
      <<: *bases
      model.trust_region.examples: 500
      model.trust_region.layers: [0, 1, 2, 3, 4, 5, 6, 8, 9, 10, 11, 13, 14, 15, 16, 18, 19]
      model.soft.alpha: 5
    choose: {model.soft_weight: [0.001, 0.01, 0.1, 1]}
    published: &lss_trgp {acc: 66.03, acc_std: 0.93, bwt: -0.62, bwt_std: 0.04}
  lss_sgp:
    set: {<<: *bases, model.soft.alpha: 5, model.hard.alpha: 5}
    choose: {model.soft_weight: [0.001, 0.01, 0.1, 1]}
    published: &lss_sgp {acc: 67.45, acc_std: 0.75, bwt: -0.1, bwt_std: 0.83}
  lss_trgp_control:
    set: *with_trgp
  lss_sgp_control: # shows how much of LSS + SGP's gain comes from its larger α
    set: {<<: *bases, model.soft.alpha: 5, model.hard.alpha: 5}
  lss_trgp_mean: # the paper's own λ, which only the mean over entries can bear
    label: LSS + TRGP, mean, λ = 1
    method: lss_trgp
    set: {<<: *with_trgp, model.soft_reduction: mean, model.soft_weight: 1}
    published: *lss_trgp
  lss_sgp_mean:
    label: LSS + SGP, mean, λ = 1
    method: lss_sgp
    set: {<<: *bases, model.soft.alpha: 5, model.hard.alpha: 5, model.soft_reduction: mean, model.soft_weight: 1}
    published: *lss_sgp
  dfsgp: # not in the paper: the settings and figures are from its authors' log
    label: DFSGP
    set: {<<: *bases, model.threshold: 0.97}
    published: {acc: 71.22, acc_std: 1.4, bwt: -0.14, bwt_std: 1.04}
