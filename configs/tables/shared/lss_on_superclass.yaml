# The projection paper's settings for the bases on CIFAR-100 Superclass.
benchmark: cifar100_superclass
set:
  model.threshold: 0.98
  model.threshold_growth: 0.001
  model.basis_examples: 125
  model.layer_examples: [24, 100, 125, 125]
  data.scrambled: true
short: {data.first_tasks: 5, model.epochs: 10}
