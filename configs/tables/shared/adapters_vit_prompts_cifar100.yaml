# The settings are those of the authors' repositories, whose classes come in label order.
rows:
  l2p:
    label: L2P, without voting
    set:
      <<: &google
        model.network.name: vit_base_patch16_224.orig_in21k
        model.network.options:
          pretrained_cfg_overlay: {crop_pct: 0.875, interpolation: bilinear, mean: [0.0, 0.0, 0.0], std: [1.0, 1.0, 1.0]}
        model.lr: 0.015 # 0.03 for each 256 images of a batch
        model.epochs: 5
        model.clip_norm: 1.0
        data.order_seed: null
        data.crop_scale: [0.05, 1.0]
      model.length: 10
      model.chosen: 4
      model.pull: 1.0
    published: {acc: 83.83}
  dualprompt:
    label: DualPrompt, without voting
    set: *google
    published: {acc: 86.51}
  coda_prompt:
    label: CODA-Prompt
    set:
      model.network.name: vit_base_patch16_224.augreg_in21k_ft_in1k
      model.lr: 0.001
      model.epochs: 20
      model.schedule: {class_path: cllight.engine.quarter_cosine.QuarterCosine, init_args: {epochs: 20}}
      data.order_seed: null
    published: {acc: 86.25}
