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
  trgp: # the last three rows are from the paper's Table 1, and are here for this table's cheaper short protocol
    label: TRGP
    set: &trust_region
      model.trust_region.examples: 500
      model.trust_region.layers: [0, 1, 2, 3, 4, 5, 6, 8, 9, 10, 11, 13, 14, 15, 16, 18, 19]
    published: {acc: 61.78, acc_std: 0.6, bwt: -0.5, bwt_std: 0.6}
  lss_trgp: # with the λ that LSS + SGP chose on validation data in lss_miniimagenet's short protocol
    label: LSS + TRGP, λ = 0.01
    set: {<<: *trust_region, model.soft.alpha: 5, model.soft_weight: 0.01}
    published: {acc: 66.03, acc_std: 0.93, bwt: -0.62, bwt_std: 0.04}
  lss_trgp_control:
    label: LSS + TRGP, λ = 0
    method: lss_trgp
    set: {<<: *trust_region, model.soft.alpha: 5, model.soft_weight: 0}
