# The settings are those of the authors' repositories. docs/adapter-methods.md says where each figure was read.
rows:
  fecam:
    label: FeCAM, not adapted
    set: {data.order_seed: null, data.crop_scale: null, data.flip: false}
  ranpac:
    label: RanPAC, not adapted
    set:
      <<: &ranpac
        model.width: 10000
        model.network.options:
          pretrained_cfg_overlay: {crop_pct: 1.0, interpolation: bicubic, mean: [0.0, 0.0, 0.0], std: [1.0, 1.0, 1.0]}
      data.crop_scale: null
      data.flip: false
    published: {acc: 89.0}
  ranpac_adapter:
    label: RanPAC
    set:
      <<: *ranpac
      model.blocks: null
      model.epochs: 20
      data.batch_size: 48
      data.crop_scale: [0.05, 1.0]
    published: {acc: 92.2}
  slca:
    label: SLCA
    set:
      model.network.options:
        pretrained_cfg_overlay:
          {crop_pct: 0.875, interpolation: bicubic, mean: [0.5071, 0.4867, 0.4408], std: [0.2675, 0.2565, 0.2761]}
      model.blocks: null
      model.epochs: 20
      model.schedule: multistep
      model.milestones: [18]
      model.lr_divisor: 10
      data.colour_jitter: [0.247, 0.0, 0.0, 0.0]
    published: {acc: 91.53}
  inflora:
    label: InfLoRA
    set:
      model.blocks: null
      model.threshold: 0.95
      model.lr: 0.0005
      model.epochs: 20
      model.schedule: {class_path: cllight.engine.quarter_cosine.QuarterCosine, init_args: {epochs: 20}}
      data.order_seed: null
    published: {acc: 86.51, average_incremental_acc: 91.70}
  sd_lora:
    label: SD-LoRA
    set:
      model.network.name: vit_base_patch16_224.augreg2_in21k_ft_in1k
      model.network.options:
        pretrained_cfg_overlay: {crop_pct: 0.875, interpolation: bicubic, mean: [0.0, 0.0, 0.0], std: [1.0, 1.0, 1.0]}
      model.blocks: null
      model.lr: 0.008
      model.epochs: 20
      data.crop_scale: [0.05, 1.0]
    published: {acc: 88.01, average_incremental_acc: 92.54}
