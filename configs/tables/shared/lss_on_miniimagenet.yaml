# The projection paper's settings for the bases on Split MiniImageNet.
benchmark: split_miniimagenet
set:
  model.threshold: 0.985
  model.threshold_growth: 0
  model.basis_examples: 100
  model.layer_examples: [10, 10, 10, 10, 10, 10, 10, 10, 10, 50, 50, 50, 50, 100, 100, 100, 100, 100, 100, 100]
short: {data.first_tasks: 3, model.epochs: 5, data.image_size: 32}
