title: Projection paper, Figure 6d, CIFAR-100 Superclass
include: [shared/lss_on_superclass.yaml, shared/lss_lambda.yaml]
columns: {Validation ACC: validation_acc}
set: {model.soft.alpha: 10, model.hard.alpha: 3}
