# Each claim says that arm `a` does better than arm `b` in an experiment. It is one comparison for each model, level of
# noise or other swept setting, and it needs every one of them to come out better.
#   metric       a column of the results; test_accuracy if not given. For a loss or a fall, lower is better.
#   where        [lowest, highest] of a setting, for both arms; where_a and where_b are for one
#   models       the models that the claim is about. A profile with none of them uses its own, as stand-ins.
#   most_models  more than half of the comparisons are enough
#   paper        the paper's figure, where reported.yaml does not give it
SMC:
  - {claim: SMC-2 beats vanilla on all models (CIFAR-100), experiment: table1, a: SMC-2, b: Vanilla}
  - {claim: SMC-2 beats vanilla on all models (CIFAR-10), experiment: table2, a: SMC-2, b: Vanilla}
  - {claim: SMC-2 beats LSR on all models (CIFAR-100), experiment: table1, a: SMC-2, b: LSR}
  - {claim: SMC-2 beats LSR on all models (CIFAR-10), experiment: table2, a: SMC-2, b: LSR}
  - {claim: SMC-2 beats DLB on all models (CIFAR-100), experiment: table1, a: SMC-2, b: DLB}
  - {claim: SMC-2 beats DLB on all models (CIFAR-10), experiment: table2, a: SMC-2, b: DLB}
  - {claim: SMC-2 beats SAM on all models but WRN-28-10 (CIFAR-100), experiment: table1, a: SMC-2, b: SAM, models: &five [vgg19_bn, resnet56, resnet110, preresnet110, densenet100_12]}
  - {claim: SMC-2 beats SAM on all models but WRN-28-10 (CIFAR-10), experiment: table2, a: SMC-2, b: SAM, models: *five}
  # The paper gives each method the epochs that take the same time, so a mean over the epochs is a mean over that time.
  - {claim: "SMC-2 converges faster than SAM (CIFAR-100, mean over the epochs)", experiment: table1, a: SMC-2, b: SAM, metric: mean_accuracy, models: *five, paper: in words only}
  - {claim: "SMC-2 converges faster than SAM (CIFAR-10, mean over the epochs)", experiment: table2, a: SMC-2, b: SAM, metric: mean_accuracy, models: *five, paper: in words only}
  - {claim: SMC-2 ends above vanilla (ImageNet), experiment: figure3, a: SMC-2, b: Vanilla, paper: in its Figure 3}
  - {claim: "SMC-2 converges faster than vanilla (ImageNet, mean over the epochs)", experiment: figure3, a: SMC-2, b: Vanilla, metric: mean_accuracy, paper: in words only}
  - {claim: SMC-2 adds to Cutout on all models, experiment: table3, a: Cutout + SMC-2, b: Cutout}
  - {claim: SMC-2 adds to AutoAugment on all models, experiment: table3, a: AutoAugment + SMC-2, b: AutoAugment}
  # The paper makes its noise claims for "models with poor noise robustness", and VGG19-BN is the one that it names.
  - {claim: SMC-2 raises the peak accuracy at each level of noise (CIFAR-100), experiment: figure4, a: SMC-2, b: Vanilla, metric: best_accuracy, models: &vgg [vgg19_bn], paper: &peak "+8.08 to +11.41 (data set not named)"}
  - {claim: SMC-2 raises the peak accuracy at each level of noise (CIFAR-10), experiment: figure5, a: SMC-2, b: Vanilla, metric: best_accuracy, models: *vgg, paper: *peak}
  - {claim: SMC-2 lessens the late fall at each level of noise (CIFAR-100), experiment: figure4, a: SMC-2, b: Vanilla, metric: fall, models: *vgg, paper: no fall}
  - {claim: SMC-2 lessens the late fall at each level of noise (CIFAR-10), experiment: figure5, a: SMC-2, b: Vanilla, metric: fall, models: *vgg, paper: no fall}
  - {claim: SMC-2 ends higher at each level of noise (CIFAR-100), experiment: figure4, a: SMC-2, b: Vanilla, models: *vgg, paper: in words only}
  - {claim: SMC-2 ends higher at each level of noise (CIFAR-10), experiment: figure5, a: SMC-2, b: Vanilla, models: *vgg, paper: in words only}
  - {claim: Alpha from 0.8 up beats each lower value, experiment: figure6a, a: SMC-2, b: SMC-2, where_a: {alpha: [0.8, 1]}, where_b: {alpha: [0, 0.79]}, models: *vgg, paper: "in words only, for WRN-28-10"}
  - {claim: Tau from 1 to 2 beats each higher value, experiment: figure6b, a: SMC-2, b: SMC-2, where_a: {tau: [1, 2]}, where_b: {tau: [2.01, 100]}, models: *vgg, paper: in words only}
  - {claim: Three channels beat two on most models, experiment: table4, a: SMC-3, b: SMC-2, most_models: true}
SoftTarget:
  - {claim: SoftTarget lowers the last test loss, experiment: softtarget, a: SoftTarget, b: Vanilla, metric: test_loss, where: {label_noise: [0, 0]}, paper: "−1.336 (one seed)"}
  - {claim: SoftTarget lowers the lowest test loss, experiment: softtarget, a: SoftTarget, b: Vanilla, metric: lowest_loss, where: {label_noise: [0, 0]}, paper: "−0.229 (one seed)"}
  - {claim: SoftTarget ends at a lower test loss than dropout, experiment: softtarget, a: SoftTarget, b: Dropout, metric: test_loss, where: {label_noise: [0, 0]}, paper: "as strong as dropout, in words"}
  - {claim: SoftTarget raises accuracy, experiment: softtarget, a: SoftTarget, b: Vanilla, where: {label_noise: [0, 0]}, paper: not reported}
# This suite's own claims for its recipe, fixed before their runs. They are one family, so their p-values are adjusted.
# The strongest rival was named beforehand too: it is the one that led in a pilot.
Relabel:
  - {claim: The recipe beats SMC-2 on human labels, experiment: human_labels, a: &recipe SMC-2 + Relabel + Mixup, b: SMC-2}
  - {claim: The recipe beats the strongest rival on human labels, experiment: human_labels, a: *recipe, b: ELR + Mixup + EMA}
  - {claim: The recipe beats vanilla on clean labels, experiment: clean_labels, a: *recipe, b: Vanilla (equal compute)}
