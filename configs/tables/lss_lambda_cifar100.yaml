title: Projection paper, Figure 4, Split CIFAR-100
include: [shared/lss_on_cifar100.yaml, shared/lss_lambda.yaml]
columns: {Validation ACC: validation_acc}
set: {model.soft.alpha: 10, model.hard.alpha: 10}
rows:
  squared:
    sweep: {model.soft_weight: [0, 0.0001, 0.001, 0.01, 0.1, 1, 10, 150]}
