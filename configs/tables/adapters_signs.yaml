title: Adapting DINOv2 ViT-S to Signs in 5 tasks
note: >
  Each seed is a class order. Whatever trains takes 2 epochs a task, without augmentation. Prompts enter where their papers put them,
  and other methods adapt the last 4 blocks. A rival has four trials on validation data; best_adapter's settings came from seven, each
  on half the images. The seconds were taken on shared cores, some with a filled cache, so they are only a rough guide. Neither size counts
  the head itself.
benchmark: adapters_signs
include: shared/adapters.yaml
