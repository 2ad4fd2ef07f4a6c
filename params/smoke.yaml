summary: Seconds of training on a sliver of the embedded sample. It tests the notebooks; its numbers mean nothing.

defaults: {model: tiny_vgg, image_size: 8, epochs: 4, batch_size: 32, test_size: 100, seed: [0, 1]}
datasets:
  cifar100: {data: fashion-sample, train_size: 80, tau: 1.5}
  cifar10: {data: fashion-sample, train_size: 120, colabels: true}
  cifar10n-worst: {data: fashion-sample, train_size: 120, label_noise: 0.4, val_fraction: 0.1}
  imagenet: {data: fashion-sample, train_size: 150, schedule: step}

primary:
  - {claim: SMC-2 beats vanilla at equal compute (clean), experiment: primary, a: SMC-2, b: Vanilla (equal compute)}

experiments:
  primary: {data: cifar10, arms: [Vanilla (equal compute), SMC-2]}
  table1: {data: cifar100, model: [tiny_vgg, resnet8], arms: [Vanilla, LSR, DLB, SAM, SMC-2]}
  table2: {data: cifar10, arms: [Vanilla, SMC-2]}
  figure3: {data: imagenet, arms: [Vanilla, SMC-2]}
  table3: {data: cifar100, arms: [Vanilla, SMC-2, Cutout, Cutout + SMC-2, AutoAugment, AutoAugment + SMC-2]}
  figure4: {data: cifar100, model: [tiny_vgg, resnet8], arms: [Vanilla, SMC-2], seed: 0, sweep: {label_noise: [0.2, 0.4]}}
  figure5: {data: cifar10, arms: [Vanilla, SMC-2], val_fraction: 0.1, sweep: {label_noise: [0.2, 0.4]}}
  figure6a: {data: cifar100, arms: [SMC-2], seed: 0, tau: 5, sweep: {alpha: [0.1, 0.9]}}
  figure6b: {data: cifar100, arms: [SMC-2, SMC-2 (KL × τ²)], seed: 0, sweep: {tau: [1, 5]}}
  table4: {data: cifar100, arms: [Vanilla, SMC-2, SMC-3, SMC-3 (KL averaged)]}
  ablation: {data: cifar10, seed: 0, arms: [Vanilla, Shrinking weight only, SMC-2 (shared views), SMC-2 (same step), SMC-2]}
  rivals: {data: cifar10, label_noise: 0.4, val_fraction: 0.1, arms: [Vanilla, Mixup, ELR, SMC-2, SMC-2 + SAM]}
  softtarget: {data: cifar10, arms: [Vanilla, Dropout, SoftTarget, SMC-2]}
  softtarget_sweep: {data: cifar10, arms: [SoftTarget], seed: 0, sweep: {beta: [0.7, 0.9], gamma: [0.5, 0.8]}}
  grid: {data: cifar10, arms: [Vanilla, SMC-2], label_noise: 0.4, val_fraction: 0.1, sweep: {alpha: [0.5, 0.9], tau: [1, 2]}}
  human_labels: {data: cifar10n-worst, arms: [Vanilla (equal compute), SMC-2, ELR + Mixup + EMA, &recipe SMC-2 + Relabel + Mixup]}
  clean_labels: {data: cifar10, arms: [Vanilla (equal compute), SMC-2, *recipe]}
  pieces: {data: cifar10n-worst, seed: 0, arms: [*recipe, Without mixup]}
  tuning: {data: cifar10n-worst, seed: 0, trials: 2, arms: [Vanilla (equal compute), *recipe]}
