title: Split digits, shared head
benchmark: split_digits
seeds: 2
rows:
  finetune: {label: Fine-tuning}
  spectral: {label: Spectral regulariser}
