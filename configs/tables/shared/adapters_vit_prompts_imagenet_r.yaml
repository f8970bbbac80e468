# The settings are those of the authors' repositories, whose classes come in label order.
rows:
  l2p: # its authors give no file for this set, so it has DualPrompt's training and its own pool for CIFAR-100
    label: L2P, without voting
    set:
      <<: &google
        model.network.name: vit_base_patch16_224.orig_in21k
        model.lr: 0.0025 # 0.005 for each 256 images of a batch
        model.epochs: 50
        model.clip_norm: 1.0
        data.order_seed: null
        data.crop_scale: [0.05, 1.0]
      model.length: 10
      model.chosen: 4
      model.pull: 1.0
    published: {acc: 61.57}
  dualprompt:
    label: DualPrompt
    set: {<<: *google, model.expert_length: 20}
    published: {acc: 68.13}
  coda_prompt:
    label: CODA-Prompt
    set:
      model.network.name: vit_base_patch16_224.augreg_in21k_ft_in1k
      model.lr: 0.001
      model.epochs: 50
      model.schedule: {class_path: cllight.engine.quarter_cosine.QuarterCosine, init_args: {epochs: 50}}
      data.order_seed: null
    published: {acc: 75.45}
