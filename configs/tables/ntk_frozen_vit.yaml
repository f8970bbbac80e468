title: The frozen comparison on ViT-B/16 and CIFAR-100
include: shared/ntk_frozen.yaml
without: [ogd]
note: >
  The published figures are from RanPAC's tables (McDonnell et al., 2023), which scale an image to 224 pixels with no
  crop and leave its values in [0, 1]. Rows that do not say so use the model's own preprocessing.
set: {model.network.name: vit_base_patch16_224.augreg_in21k}
rows:
  ewc:
    choose: {model.strength: [0.1, 1, 10, 100, 1000, 10000, 100000]}
  gpm:
    sweep: {model.threshold: [0.95]}
  lwf_probes:
    choose: {model.strength: [0.1, 0.3, 1, 3, 10, 30, 100]}
  spectral:
    choose: {model.mu: [0.003, 0.01, 0.03, 0.1, 0.3, 1, 3]}
  ranpac:
    label: RanPAC's head, width 10,000
    set: {model.width: 10000}
  whitened_means:
    label: Whitened means, the default learner's head
  class_means_as_published:
    label: Class means, RanPAC's preprocessing
    method: class_means
    set: &uncropped
      model.network.options: {pretrained_cfg_overlay: {crop_pct: 1.0, mean: [0.0, 0.0, 0.0], std: [1.0, 1.0, 1.0]}}
    published: {acc: 83.4}
  ranpac_as_published:
    label: RanPAC's head, width 10,000, its preprocessing
    method: ranpac
    set: {<<: *uncropped, model.width: 10000}
    published: {acc: 89.0}
