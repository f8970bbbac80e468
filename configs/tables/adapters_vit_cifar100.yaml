title: Adapting ViT-B/16 to CIFAR-100 in 10 tasks, with each method's published settings
note: >
  No image is stored. Rows differ in their pretrained weights and class order, as their papers do. A training crop is stretched
  back to 32 pixels before it is enlarged, where the published code enlarges it at once. The figure for class means is from
  RanPAC's tables. Those of L2P and DualPrompt had each test batch vote on its prompts, so expect less here.
benchmark: vit_cifar100
include:
  - shared/adapters_vit.yaml
  - shared/adapters_vit_prompts_cifar100.yaml
  - shared/adapters_vit_lowrank_cifar100.yaml
metrics: [acc, average_incremental_acc, forgetting, seconds]
rows:
  class_means: {published: {acc: 83.4}}
