title: Projection paper, Figure 4, Split MiniImageNet
include: [shared/lss_on_miniimagenet.yaml, shared/lss_lambda.yaml]
columns: {Validation ACC: validation_acc}
set: {model.soft.alpha: 5, model.hard.alpha: 5}
