summary: The paper's whole protocol, with the controls and rivals that it leaves out.

# Batch size, learning rate, weight decay, tau and the rest come from each data set's and model's recipe.
defaults: {epochs: 200, seed: [0, 1, 2], model: [vgg19_bn, resnet56, resnet110, preresnet110, wrn28_10, densenet100_12]}
datasets:
  cifar10: {colabels: true}
  cifar10n-worst: {model: cifar_resnet34, val_fraction: 0.1}
  imagenet: {model: alexnet, epochs: 90}

primary:
  - {claim: SMC-2 beats vanilla at equal compute (clean), experiment: primary, a: SMC-2, b: Vanilla (equal compute), where: {label_noise: [0, 0]}}
  - {claim: SMC-2 beats vanilla at equal compute (40% noise), experiment: primary, a: SMC-2, b: Vanilla (equal compute), where: {label_noise: [0.4, 0.4]}}
  - {claim: Independent views beat shared views (clean), experiment: primary, a: SMC-2, b: SMC-2 (shared views), where: {label_noise: [0, 0]}}
  - {claim: Independent views beat shared views (40% noise), experiment: primary, a: SMC-2, b: SMC-2 (shared views), where: {label_noise: [0.4, 0.4]}}

experiments:
  # The paper's numbers probably came from shared views, so Table 1 has that variant too.
  table1: {data: cifar100, arms: [Vanilla, LSR, DLB, SAM, SMC-2, SMC-2 (shared views)]}
  table2: {data: cifar10, arms: [Vanilla, LSR, DLB, SAM, SMC-2]}
  figure3: {data: imagenet, arms: [Vanilla, SMC-2]}
  table3: {data: cifar100, arms: [Vanilla, SMC-2, Cutout, Cutout + SMC-2, AutoAugment, AutoAugment + SMC-2]}
  # One seed can settle no claim, so VGG19-BN has three in Figures 4-6. The paper sweeps alpha on WRN-28-10 alone.
  figure4:
    - {data: cifar100, arms: [Vanilla, SMC-2], model: vgg19_bn, sweep: &noise {label_noise: [0.1, 0.2, 0.3, 0.4]}}
    - {data: cifar100, arms: [Vanilla, SMC-2], seed: 0, model: &three [resnet56, wrn28_10, preresnet110], sweep: *noise}
  figure5:
    - {data: cifar10, arms: [Vanilla, SMC-2], model: vgg19_bn, sweep: *noise}
    - {data: cifar10, arms: [Vanilla, SMC-2], seed: 0, model: *three, sweep: *noise}
  figure6a:
    - {data: cifar100, arms: [SMC-2], seed: 0, model: wrn28_10, tau: 5, sweep: {alpha: [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]}}
    - {data: cifar100, arms: [SMC-2], model: vgg19_bn, tau: 5, sweep: {alpha: [0.1, 0.5, 0.9]}}
  figure6b:
    - {data: cifar100, arms: [SMC-2], seed: 0, model: wrn28_10, sweep: &taus {tau: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]}}
    - {data: cifar100, arms: [SMC-2], model: vgg19_bn, sweep: *taus}
    - {data: cifar100, arms: [SMC-2 (KL × τ²)], seed: 0, model: vgg19_bn, sweep: {tau: [1, 2, 5, 10]}}
  table4:
    - {data: cifar100, arms: [Vanilla, SMC-2, SMC-3]}
    - {data: cifar100, arms: [SMC-3 (KL averaged)], model: vgg19_bn}

  # Beyond the paper, on its quickest model. Noisy runs hold out a tenth of the training data for early stopping.
  primary:
    - {data: cifar10, model: vgg19_bn, arms: &primary [Vanilla (equal compute), SMC-2, SMC-2 (shared views)]}
    - {data: cifar10, model: vgg19_bn, arms: *primary, label_noise: 0.4, val_fraction: 0.1}
  ablation:
    - {data: cifar10, model: vgg19_bn, arms: &ablation [Vanilla, Shrinking weight only, SMC-2 (shared views), SMC-2 (same step), SMC-2]}
    - {data: cifar10, model: vgg19_bn, arms: *ablation, label_noise: 0.4, val_fraction: 0.1}
  rivals:
    - {data: cifar10, model: vgg19_bn, arms: &rivals [Vanilla, Vanilla (equal compute), LSR, DLB, SAM, Mixup, ELR, SoftTarget, SMC-2, SMC-2 + SAM]}
    - {data: cifar10, model: vgg19_bn, arms: *rivals, label_noise: 0.4, val_fraction: 0.1}
  softtarget:
    - {data: cifar10, model: vgg19_bn, arms: &soft [Vanilla, Dropout, SoftTarget, SMC-2]}
    - {data: cifar10, model: vgg19_bn, arms: *soft, label_noise: 0.4, val_fraction: 0.1}
  softtarget_sweep: {data: cifar10, model: vgg19_bn, arms: [SoftTarget], seed: 0, sweep: {beta: [0.5, 0.7, 0.9], gamma: [0.2, 0.5, 0.8]}}

  # This suite's own recipe, at equal compute, on the network that the literature on noisy labels uses.
  human_labels:
    data: cifar10n-worst
    arms: &six [Vanilla (equal compute), SMC-2, Mixup (equal compute), ELR (equal compute), ELR + Mixup + EMA, &recipe SMC-2 + Relabel + Mixup]
  clean_labels: {data: cifar10, model: cifar_resnet34, arms: *six}
  pieces: {data: cifar10n-worst, arms: [*recipe, Without mixup, Without relabelling, Without alignment, Without sharpening, PS-KD (equal compute), EMA (equal compute)]}
  tuning: {data: cifar10n-worst, trials: 8, arms: [Vanilla (equal compute), SMC-2, ELR (equal compute), *recipe]}

optional: [pieces, tuning]  # each is trained only when `--only` names it
