summary: Every experiment of the paper on real CIFAR, at a scale that two CPU cores can finish.

# The scale is one at which vanilla training fits its training set, since that is where the paper claims its gains.
# Final accuracies are on all 10,000 test images; the curves use 1,000 of them. Alpha and tau are the paper's.
defaults: {model: small_vgg, epochs: 60, batch_size: 64, curve_size: 1000, seed: [0, 1, 2]}
datasets:
  cifar10: {train_size: 4000, colabels: true}
  cifar100: {train_size: 5000}
  cifar10n-worst: {train_size: 4000, val_fraction: 0.1}
  imagenet: {data: cifar100, model: tiny_vgg, image_size: 16, train_size: 10000, epochs: 30, schedule: step, tau: 1}

# These four were fixed before SMC was run on this profile. Everything else is exploratory.
primary:
  - {claim: SMC-2 beats vanilla at equal compute (clean), experiment: primary, a: SMC-2, b: Vanilla (equal compute), where: {label_noise: [0, 0]}}
  - {claim: SMC-2 beats vanilla at equal compute (40% noise), experiment: primary, a: SMC-2, b: Vanilla (equal compute), where: {label_noise: [0.4, 0.4]}}
  - {claim: Independent views beat shared views (clean), experiment: primary, a: SMC-2, b: SMC-2 (shared views), where: {label_noise: [0, 0]}}
  - {claim: Independent views beat shared views (40% noise), experiment: primary, a: SMC-2, b: SMC-2 (shared views), where: {label_noise: [0.4, 0.4]}}

# Every noisy run holds out a tenth of its training data, noisy labels and all, for early stopping.
experiments:
  primary:
    - {data: cifar10, seed: &ten [0, 1, 2, 3, 4, 5, 6, 7, 8, 9], arms: &primary [Vanilla (equal compute), SMC-2, SMC-2 (shared views)]}
    - {data: cifar10, seed: *ten, arms: *primary, label_noise: 0.4, val_fraction: 0.1}
  table1: {data: cifar100, arms: [Vanilla, LSR, DLB, SAM, SMC-2, SMC-2 (shared views)]}
  table2: {data: cifar10, arms: [Vanilla, LSR, DLB, SAM, SMC-2]}
  figure3: {data: imagenet, arms: [Vanilla, SMC-2]}
  table3: {data: cifar100, arms: [Vanilla, SMC-2, Cutout, Cutout + SMC-2, AutoAugment, AutoAugment + SMC-2]}
  figure4: {data: cifar100, arms: [Vanilla, SMC-2], seed: [0, 1], val_fraction: 0.1, sweep: {label_noise: [0.1, 0.2, 0.3, 0.4]}}
  figure5: {data: cifar10, arms: [Vanilla, SMC-2], seed: [0, 1], val_fraction: 0.1, sweep: {label_noise: [0.1, 0.2, 0.3, 0.4]}}
  figure6a: {data: cifar100, arms: [SMC-2], seed: [0, 1], tau: 5, sweep: {alpha: [0.1, 0.3, 0.5, 0.7, 0.9]}}
  figure6b:
    - {data: cifar100, arms: [SMC-2], seed: [0, 1], sweep: {tau: [1, 1.5, 2, 5, 10]}}
    - {data: cifar100, arms: [SMC-2 (KL × τ²)], seed: [0, 1], sweep: {tau: [1, 2, 5, 10]}}
  table4: {data: cifar100, arms: [Vanilla, SMC-2, SMC-3, SMC-3 (KL averaged)]}
  ablation:
    - {data: cifar10, arms: &ablation [Vanilla, Shrinking weight only, SMC-2 (shared views), SMC-2 (same step), SMC-2]}
    - {data: cifar10, arms: *ablation, label_noise: 0.4, val_fraction: 0.1}
  rivals:
    - {data: cifar10, arms: &rivals [Vanilla, Vanilla (equal compute), LSR, DLB, SAM, Mixup, ELR, SoftTarget, SMC-2, SMC-2 + SAM]}
    - {data: cifar10, arms: *rivals, label_noise: 0.4, val_fraction: 0.1}
  softtarget:
    - {data: cifar10, arms: &soft [Vanilla, Dropout, SoftTarget, SMC-2]}
    - {data: cifar10, arms: *soft, label_noise: 0.4, val_fraction: 0.1}
  softtarget_sweep: {data: cifar10, arms: [SoftTarget], seed: 0, sweep: {beta: [0.5, 0.7, 0.9], gamma: [0.2, 0.5, 0.8]}}
  grid: {data: cifar10, arms: [Vanilla, SMC-2], seed: [0, 1], label_noise: 0.4, val_fraction: 0.1, sweep: {alpha: [0.1, 0.3, 0.5, 0.7, 0.9], tau: [1, 1.5, 2, 5, 10]}}

  # This suite's own recipe, at equal compute. Its defaults were settled under seed 0, so these start at 1.
  human_labels:
    data: cifar10n-worst
    seed: &five [1, 2, 3, 4, 5]
    arms: &six [Vanilla (equal compute), SMC-2, Mixup (equal compute), ELR (equal compute), ELR + Mixup + EMA, &recipe SMC-2 + Relabel + Mixup]
  clean_labels: {data: cifar10, seed: *five, arms: *six}
  planted_noise:
    - {data: cifar10, seed: *five, arms: *six, label_noise: 0.4, val_fraction: 0.1}
    - {data: cifar100, seed: *five, arms: *six, label_noise: 0.4, val_fraction: 0.1}
  other_labels:
    - {data: cifar10, seed: [1, 2], arms: *six, label_noise: 0.3, noise_kind: pair, val_fraction: 0.1}
    - {data: cifar100, seed: [1, 2], arms: *six}
  pieces: {data: cifar10n-worst, seed: [1, 2], arms: [*recipe, Without mixup, Without relabelling, Without alignment, Without sharpening, PS-KD (equal compute), EMA (equal compute)]}
  tuning: {data: cifar10n-worst, seed: [1, 2, 3], trials: 8, arms: [Vanilla (equal compute), SMC-2, ELR (equal compute), *recipe]}

# These take hours, so each is trained only when named: `smc reproduce small --only pieces`.
# All are published whole but `planted_noise`, which lacks some runs on CIFAR-100.
optional: [grid, human_labels, clean_labels, planted_noise, other_labels, pieces, tuning]
