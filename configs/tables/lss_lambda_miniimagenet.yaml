title: Projection paper, Figure 4, Split MiniImageNet
include: [shared/lss_on_miniimagenet.yaml, shared/lss_lambda.yaml]
set: {model.soft.alpha: 5, model.hard.alpha: 5}
