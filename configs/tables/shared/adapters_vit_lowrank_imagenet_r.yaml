# The settings are those of the authors' repositories. docs/adapter-methods.md says where each figure was read.
rows:
  fecam:
    label: FeCAM, not adapted
    set: {model.diagonal_shrinkage: 10.0, model.off_diagonal_shrinkage: 10.0, data.crop_scale: null, data.flip: false}
  ranpac:
    label: RanPAC, not adapted
    set:
      <<: &ranpac
        model.width: 10000
        model.network.name: vit_base_patch16_224.augreg_in21k_ft_in1k
        model.network.options: &bicubic
          pretrained_cfg_overlay: {crop_pct: 0.875, interpolation: bicubic, mean: [0.0, 0.0, 0.0], std: [1.0, 1.0, 1.0]}
      data.crop_scale: null
      data.flip: false
    published: {pooled_acc: 71.8}
  ranpac_adapter:
    label: RanPAC, with SSF
    set:
      <<: *ranpac
      model.adapter: ssf
      model.blocks: null
      model.epochs: 20
      data.batch_size: 48
      data.crop_scale: [0.05, 1.0]
    published: {pooled_acc: 77.9}
  slca:
    label: SLCA
    set:
      model.network.options:
        pretrained_cfg_overlay:
          {crop_pct: 0.875, interpolation: bicubic, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
      model.blocks: null
      model.epochs: 50
      model.schedule: multistep
      model.milestones: [40]
      model.lr_divisor: 10
    published: {pooled_acc: 77.00}
  inflora:
    label: InfLoRA
    set:
      model.blocks: null
      model.threshold: 0.98
      model.lr: 0.0005
      model.epochs: 50
      model.schedule: {class_path: cllight.engine.quarter_cosine.QuarterCosine, init_args: {epochs: 50}}
      data.order_seed: null
    published: {pooled_acc: 74.93}
  sd_lora:
    label: SD-LoRA
    set:
      model.network.name: vit_base_patch16_224.augreg2_in21k_ft_in1k
      model.network.options: *bicubic
      model.blocks: null
      model.lr: 0.01
      model.epochs: 20
      data.order_seed: 1995
      data.crop_scale: [0.05, 1.0]
    published: {pooled_acc: 77.34, average_incremental_acc: 82.04}
