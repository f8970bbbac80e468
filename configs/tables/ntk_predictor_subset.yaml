# A tenth of the images: computing their features is nearly all the cost of the two ViTs' rows.
title: NTK paper, Table 1 (the predictor on frozen backbones), on 50 training images a class
include: ntk_predictor.yaml
set: {data.train_per_class: 50, data.test_per_class: 10}
