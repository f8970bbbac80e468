# The projection paper's settings for the bases on Split CIFAR-100.
benchmark: split_cifar100
set:
  model.threshold: 0.97
  model.threshold_growth: 0.003
  model.basis_examples: 125
  model.layer_examples: [24, 100, 100, 125, 125]
short: {data.first_tasks: 5, model.epochs: 10}
