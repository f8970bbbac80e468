title: Projection paper, Figure 6, Split MiniImageNet
include: [shared/lss_on_miniimagenet.yaml, shared/lss_soft.yaml]
