summary: Every experiment in miniature, offline, on the embedded Fashion-MNIST sample.

# Two sizes of the sample stand in for the two CIFARs: the smaller for CIFAR-100, which has fewer images a class.
# They are small enough for vanilla training to start memorising wrong labels within seconds, and none leaves a
# last batch of only a few images, whose wild gradient would act as a regulariser of its own.
defaults: {model: tiny_vgg, image_size: 14, epochs: 100, batch_size: 64, curve_size: 400, seed: [0, 1]}
datasets:
  cifar100: {data: fashion-sample, train_size: 250, tau: 1.5, cutout: 0.25}
  cifar10: {data: fashion-sample, train_size: 560, colabels: true}
  cifar10n-worst: {data: fashion-sample, train_size: 560, label_noise: 0.4, val_fraction: 0.1}
  imagenet: {data: fashion-sample, epochs: 12, curve_size: 2000, schedule: step}

experiments:
  table1: {data: cifar100, arms: [Vanilla, LSR, DLB, SAM, SMC-2, SMC-2 (shared views)]}
  table2: {data: cifar10, arms: [Vanilla, LSR, DLB, SAM, SMC-2]}
  figure3: {data: imagenet, arms: [Vanilla, SMC-2]}
  table3: {data: cifar100, arms: [Vanilla, SMC-2, Cutout, Cutout + SMC-2, AutoAugment, AutoAugment + SMC-2]}
  figure4: {data: cifar100, arms: [Vanilla, SMC-2], seed: 0, val_fraction: 0.1, sweep: {label_noise: [0.1, 0.2, 0.3, 0.4]}}
  figure5: {data: cifar10, arms: [Vanilla, SMC-2], seed: 0, val_fraction: 0.1, sweep: {label_noise: [0.1, 0.2, 0.3, 0.4]}}
  figure6a: {data: cifar100, arms: [SMC-2], seed: 0, tau: 5, sweep: {alpha: [0.1, 0.3, 0.5, 0.7, 0.9]}}
  figure6b: {data: cifar100, arms: [SMC-2, SMC-2 (KL × τ²)], seed: 0, sweep: {tau: [1, 2, 5, 10]}}
  table4: {data: cifar100, arms: [Vanilla, SMC-2, SMC-3, SMC-3 (KL averaged)]}
  ablation: {data: cifar10, seed: 0, label_noise: 0.4, val_fraction: 0.1, arms: [Vanilla, Shrinking weight only, SMC-2 (shared views), SMC-2 (same step), SMC-2]}
  rivals: {data: cifar10, seed: 0, label_noise: 0.4, val_fraction: 0.1, arms: [Vanilla, Vanilla (equal compute), Mixup, ELR, SoftTarget, SMC-2, SMC-2 + SAM]}
  softtarget:
    - {data: cifar10, arms: [Vanilla, Dropout, SoftTarget, SMC-2]}
    - {data: cifar10, seed: 0, label_noise: 0.4, val_fraction: 0.1, arms: [Vanilla, SoftTarget, SMC-2]}
  softtarget_sweep: {data: cifar10, arms: [SoftTarget], seed: 0, sweep: {beta: [0.7, 0.9], gamma: [0.5, 0.8]}}
  human_labels:
    data: cifar10n-worst
    seed: 0
    arms: [Vanilla (equal compute), SMC-2, Mixup (equal compute), ELR (equal compute), ELR + Mixup + EMA, &recipe SMC-2 + Relabel + Mixup]
  clean_labels: {data: cifar10, seed: 0, arms: [Vanilla (equal compute), SMC-2, *recipe]}
  pieces: {data: cifar10n-worst, seed: 0, arms: [*recipe, Without mixup, Without relabelling]}
  tuning: {data: cifar10n-worst, seed: 0, epochs: 40, trials: 4, arms: [Vanilla (equal compute), *recipe]}
  grid:
    {data: fashion-sample, arms: [Vanilla, SMC-2], train_size: 800, epochs: 90, curve_size: 200, label_noise: 0.4,
     val_fraction: 0.37, sweep: {alpha: [0.1, 0.3, 0.5, 0.7, 0.9], tau: [1, 1.5, 2, 5, 10]}}

# The grid is the map that the explorer opens on. Its records are published in results/demo.
optional: [grid]
