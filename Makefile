PYTHON ?= python3
MINUTES ?= 25
LOGS ?= logs
BIN := .venv/bin
READY := .venv/.installed

.DEFAULT_GOAL := help
.PHONY: help install demo test test-gpu gpu lint tensorboard bench bench-avalanche bench-peft results

help: ## list the targets
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1\t/p' Makefile | expand -t 22
	@echo
	@echo "A paper's target takes SEEDS=N, ONLY='ROW ...', ON=BENCHMARK, SHORT=1 (a reduced protocol) and ARGS='fit options'."
	@echo "It resumes if stopped. Costs are rough, for the full protocol on one core."

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

install: $(READY) ## make .venv

demo: $(READY) ## fine-tuning beside the spectral regulariser on the bundled digits; offline
	$(BIN)/cllight table configs/tables/demo.yaml

PYTEST := $(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 --dist loadgroup
REQUIRE_GPU := $(BIN)/python -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "no CUDA device")'

test: $(READY) ## run the tests, those for a GPU on a simulated one
	$(PYTEST) -m 'not gpu'
	$(PYTEST) -m gpu -p simulated_gpu.plugin

test-gpu: $(READY) ## run the GPU tests on a real one
	$(REQUIRE_GPU)
	$(PYTEST) -m gpu

gpu: $(READY) ## on a GPU, for MINUTES=25: its tests, the step benchmark, then the cells worth most; it resumes
	$(REQUIRE_GPU)
	$(BIN)/python benchmarks/on_gpu.py --time-limit $(MINUTES) --logs $(LOGS) --jobs 3 $(ARGS)

lint: $(READY) ## ruff, mypy and the import order
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

tensorboard: $(READY) ## serve logs/ on this machine only; ARGS=--tuning shows the tuning runs
	$(BIN)/cllight tensorboard $(LOGS) $(ARGS)

bench: $(READY) ## time every method, whole commands, long sequences, the predictor and the learner (1 hour)
	for name in projection_steps resnet_epochs projection_boundaries every_method recipes streams long_sequences \
		commands cold_predict predictor learner_scaling learner_growth; \
		do $(BIN)/python benchmarks/$$name.py || exit; done

# The libraries that cllight is timed beside.
.venv/.avalanche .venv/.peft: .venv/.%: $(READY)
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@

bench-avalanche: .venv/.avalanche ## time Split-MNIST beside Avalanche
	$(BIN)/python benchmarks/versus_avalanche.py

bench-peft: .venv/.peft ## time LoRA beside timm and peft (3 minutes)
	$(BIN)/python benchmarks/versus_peft.py

results: $(READY) ## add the cells under LOGS=logs to those in docs/, and write the results pages' tables again
	$(BIN)/python docs/results/update.py $(LOGS)

TABLE = $(BIN)/cllight table configs/tables/$(1).yaml \
	$(if $(SEEDS),--seeds $(SEEDS)) $(if $(ONLY),--only $(ONLY)) $(if $(filter-out 0,$(SHORT)),--short) $(ARGS)
# The NTK paper's tables are on MNIST unless ON=cifar10.
NTK = $(call TABLE,ntk_$(1)$(addprefix _,$(filter-out mnist,$(ON))))
# The projection paper's run on each benchmark in turn unless ON names some; one that fails does not stop the others.
LSS = status=0; $(foreach name,$(or $(ON),$(2)),$(call TABLE,lss_$(1)$(name)) || status=1;) exit $$status
THREE := cifar100 superclass miniimagenet

ntk-table1: $(READY) ## the predictor on three frozen backbones (20 hours, nearly all for ViT features)
	$(call TABLE,ntk_predictor)
ntk-table1-subset: $(READY) ## the same on 50 training images a class (2 hours)
	$(call TABLE,ntk_predictor_subset)
ntk-table2: $(READY) ## shared head (20 minutes; ON=cifar10, 7 hours)
	$(call NTK,shared_head)
ntk-table3: $(READY) ## drift inside and outside the vulnerable subspace (8 minutes)
	$(call TABLE,ntk_drift)
ntk-table4: $(READY) ## a head for each task (12 minutes; ON=cifar10, 5 hours)
	$(call NTK,multi_head)
ntk-table5: $(READY) ## Table 3 on CIFAR-10 (3 hours)
	$(call TABLE,ntk_drift_cifar10)
ntk-table6: $(READY) ## the number of probes (25 minutes)
	$(call TABLE,ntk_probes)
ntk-table7: $(READY) ## the number of modes (7 minutes)
	$(call TABLE,ntk_modes)
ntk-figure1: $(READY) ## predicted against real drift, from scratch (4 minutes; ON=cifar10, 1 hour)
	$(call NTK,scratch)
ntk-trials: $(READY) ## the predictor under Adam and cross-entropy (2 minutes)
	$(call TABLE,ntk_trials)
ntk-appendix-b: $(READY) ## principal angles, and Figure 1's energy by mode (1 minute; ON=cifar10, 20 minutes)
	$(call NTK,geometry)
ntk-appendix-c: $(READY) ## kernel coupling against forgetting (2 minutes; ON=cifar10, 40 minutes)
	$(call NTK,coupling)
ntk-mu: $(READY) ## the regulariser's weight (9 minutes; ON=cifar10, 5 hours)
	$(call NTK,mu)
ntk-protocol: $(READY) ## the network and schedule under which fine-tuning is most like the paper's (8 minutes; ON=cifar10, 3 hours)
	$(call NTK,protocol)
ntk-frozen: $(READY) ## frozen ResNet-18 on CIFAR-100 (1 hour, mostly for features)
	$(call TABLE,ntk_frozen)
ntk-frozen-vit: $(READY) ## the same on ViT-B/16, beside RanPAC's figures (20 hours, nearly all for features)
	$(call TABLE,ntk_frozen_vit)
best-replay: $(READY) ## replay methods at 200 stored examples, on MNIST and then Fashion-MNIST (20 minutes; ON=cifar10, 80 minutes; ON=online, 45)
	$(foreach name,$(or $(ON),mnist fashion_mnist),$(call TABLE,replay_$(name)) &&) true
streams: $(READY) ## the B50, blurry and PACS streams, reduced; ON=b50, blurry or pacs (7 minutes)
	$(foreach name,$(or $(ON),b50 blurry pacs),$(call TABLE,streams_$(name)) &&) true
adapters-predictor: $(READY) ## the predictor on each adapter method, at a small size (6 minutes)
	$(call TABLE,adapters_predictor)
adapters: $(READY) ## every way to adapt DINOv2 ViT-S; ON=signs or cifar100 (10 and 4 hours)
	status=0; $(foreach name,$(or $(ON),signs cifar100),$(call TABLE,adapters_$(name)) || status=1;) exit $$status
adapters-vit: $(READY) ## adapting ViT-B/16 as published; ON=cifar100 or imagenet_r (needs a GPU; SHORT=1 takes seconds a cell)
	status=0; $(foreach name,$(or $(ON),cifar100 imagenet_r),$(call TABLE,adapters_vit_$(name)) || status=1;) exit $$status
lss-table1: $(READY) ## its 16 methods, DFSGP and controls; ON=cifar100, superclass or miniimagenet (1 to 20 hours a cell, 600 cells)
	$(call LSS,,$(THREE))
lss-table2: $(READY) ## the ablation (1 to 20 hours a cell, 210 cells)
	$(call LSS,ablation_,$(THREE))
lss-figure3: $(READY) ## the soft penalty alone on CIFAR-100 (7 hours a cell, 5 cells)
	$(call LSS,soft_,cifar100)
lss-figure4: $(READY) ## the penalty's weight (7 to 20 hours a cell, 31 cells)
	$(call LSS,lambda_,cifar100 miniimagenet)
lss-figure6: $(READY) ## the soft penalty alone, and its weight on Superclass (3 to 20 hours a cell, 30 cells)
	($(call LSS,soft_,$(THREE))); first=$$?; $(call TABLE,lss_lambda_superclass) && exit $$first
