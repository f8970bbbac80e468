title: Adapting ViT-B/16 to ImageNet-R in 10 tasks, with each method's published settings
note: >
  No image is stored. Rows differ in their pretrained weights and class order, as their papers do. The set has no official
  split, so the papers' test images differ too. A training crop comes from an image's centre square, where the published code
  takes it from the whole image. The figure for class means is from RanPAC's tables. L2P's authors give no settings for this
  set, so its row has DualPrompt's training.
benchmark: vit_imagenet_r
include:
  - shared/adapters_vit.yaml
  - shared/adapters_vit_prompts_imagenet_r.yaml
  - shared/adapters_vit_lowrank_imagenet_r.yaml
metrics: [pooled_acc, acc, average_incremental_acc, forgetting, seconds]
rows:
  class_means:
    set: {model.network.name: vit_base_patch16_224.augreg_in21k_ft_in1k}
    published: {pooled_acc: 61.2}
