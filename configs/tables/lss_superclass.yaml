title: Projection paper, Table 1, CIFAR-100 Superclass
include: shared/lss_comparison.yaml
without: [owm]
benchmark: cifar100_superclass
note: On the scrambled pixel layout that the published figures come from.
set: {data.scrambled: true}
short: {data.first_tasks: 3, model.epochs: 5}
rows:
  joint:
    published: {acc: 61.0, acc_std: 0.2}
  agem:
    set: {model.lr: 0.05, model.memory_size: 2000}
    published: {acc: 50.35, acc_std: 0.8, bwt: -9.5, bwt_std: 0.9}
  er:
    set: {model.lr: 0.05, model.memory_size: 2000}
    published: {acc: 53.3, acc_std: 0.7, bwt: -3.4, bwt_std: 0.8}
  adam_nscl:
    set: {model.null_factor: 30}
    published: {acc: 56.32, acc_std: 0.88, bwt: -2.42, bwt_std: 0.93}
  gpm:
    set:
      <<: &bases
        model.threshold: 0.98
        model.threshold_growth: 0.001
        model.basis_examples: 125
        model.layer_examples: [24, 100, 125, 125]
    published: {acc: 57.72, acc_std: 0.7, bwt: -1.2, bwt_std: 0.4}
  fs_dgpm:
    set:
      model.threshold: 0.98
      model.threshold_growth: 0.001
      model.basis_examples: 125
      model.ascent_rate: 0.01
      model.momentum: 0.9
      model.epochs: 50
    published: {acc: 58.81, acc_std: 0.34, bwt: -2.97, bwt_std: 0.35}
  cgp:
    set: {<<: *bases, model.lr: 0.03}
    published: {acc: 57.53, acc_std: 0.52, bwt: -1.63, bwt_std: 0.49}
  gpcns:
    set: {<<: *bases, model.gradient_examples: 7, model.hard.alpha: 4.5}
    published: {acc: 58.5, acc_std: 0.43, bwt: -1.86, bwt_std: 0.83}
  gpm_gpcns:
    set: {<<: *bases, model.gradient_examples: 7}
    published: {acc: 58.19, acc_std: 0.38, bwt: -0.47, bwt_std: 0.34}
  trgp_gpcns:
    set: {<<: *bases, model.gradient_examples: 7, model.trust_region.layers: [0, 1], model.hard.alpha: 4.5}
    published: {acc: 59.51, acc_std: 0.32, bwt: -0.55, bwt_std: 0.27}
  sgp_gpcns:
    set: {<<: *bases, model.gradient_examples: 7, model.hard.alpha: 4.5}
    published: {acc: 59.14, acc_std: 0.4, bwt: -0.74, bwt_std: 0.36}
  trgp:
    set: {<<: *bases, model.trust_region.layers: [0, 1]}
    published: {acc: 58.25, acc_std: 0.21, bwt: -1.71, bwt_std: 0.52}
  sgp:
    set: {<<: *bases, model.hard.alpha: 3}
    published: {acc: 59.05, acc_std: 0.21, bwt: -1.4, bwt_std: 0.51}
  lss_trgp:
    set: {<<: *bases, model.trust_region.layers: [0, 1], model.soft.alpha: 10}
    published: {acc: 59.32, acc_std: 0.05, bwt: -1.28, bwt_std: 0.05}
  lss_sgp:
    set: {<<: *bases, model.soft.alpha: 10, model.hard.alpha: 3}
    published: {acc: 59.51, acc_std: 0.06, bwt: -1.76, bwt_std: 0.03}
  lss_trgp_control:
    set: {<<: *bases, model.trust_region.layers: [0, 1], model.soft.alpha: 10}
  lss_sgp_control:
    set: {<<: *bases, model.soft.alpha: 10, model.hard.alpha: 3}
