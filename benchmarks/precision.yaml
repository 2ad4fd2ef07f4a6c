summary: Does bfloat16 end at float32's accuracy? SMC-2 on real CIFAR-10, in each, over paired seeds.
defaults: {data: cifar10, model: resnet8, train_size: 4000, epochs: 12, curve_size: 200, seed: [0, 1, 2, 3, 4]}
arms:
  float32: {method: smc, precision: float32}
  bfloat16: {method: smc, precision: bfloat16}
experiments:
  precision: {arms: [float32, bfloat16]}
