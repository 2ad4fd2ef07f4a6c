# Each claim says that arm `a` does better than arm `b` in an experiment.
#   metric       a column of the results; test_accuracy if not given. For a loss or a fall, lower is better.
#   where        [lowest, highest] of a setting, for both arms; where_a and where_b are for one
#   most_models  take the median over models, not the mean
#   paper        the paper's figure, where reported.yaml does not give it
- {claim: SMC-2 beats vanilla (CIFAR-100), experiment: table1, a: SMC-2, b: Vanilla}
- {claim: SMC-2 beats vanilla (CIFAR-10), experiment: table2, a: SMC-2, b: Vanilla}
- {claim: SMC-2 beats LSR (CIFAR-100), experiment: table1, a: SMC-2, b: LSR}
- {claim: SMC-2 beats LSR (CIFAR-10), experiment: table2, a: SMC-2, b: LSR}
- {claim: SMC-2 beats DLB (CIFAR-100), experiment: table1, a: SMC-2, b: DLB}
- {claim: SMC-2 beats DLB (CIFAR-10), experiment: table2, a: SMC-2, b: DLB}
- {claim: SMC-2 beats SAM on most models (CIFAR-100), experiment: table1, a: SMC-2, b: SAM, most_models: true}
- {claim: SMC-2 beats SAM on most models (CIFAR-10), experiment: table2, a: SMC-2, b: SAM, most_models: true}
- {claim: SMC-2 adds to Cutout, experiment: table3, a: Cutout + SMC-2, b: Cutout}
- {claim: SMC-2 adds to AutoAugment, experiment: table3, a: AutoAugment + SMC-2, b: AutoAugment}
- {claim: SMC-2 converges faster (mean accuracy over the epochs), experiment: figure3, a: SMC-2, b: Vanilla, metric: mean_accuracy, paper: in words only}
- {claim: SMC-2 lessens the late fall under noise (CIFAR-100), experiment: figure4, a: SMC-2, b: Vanilla, metric: fall, paper: no fall}
- {claim: SMC-2 lessens the late fall under noise (CIFAR-10), experiment: figure5, a: SMC-2, b: Vanilla, metric: fall, paper: no fall}
- {claim: SMC-2 raises the best accuracy under noise (CIFAR-100), experiment: figure4, a: SMC-2, b: Vanilla, metric: best_accuracy, paper: "+8.08 to +11.41 (VGG19-BN, data set not named)"}
- {claim: Alpha from 0.8 up beats lower values, experiment: figure6a, a: SMC-2, b: SMC-2, where_a: {alpha: [0.8, 1]}, where_b: {alpha: [0, 0.79]}, paper: in words only}
- {claim: Tau from 1 to 2 beats higher values, experiment: figure6b, a: SMC-2, b: SMC-2, where_a: {tau: [1, 2]}, where_b: {tau: [2.01, 100]}, paper: in words only}
- {claim: Three channels beat two on most models, experiment: table4, a: SMC-3, b: SMC-2, most_models: true}
- {claim: SoftTarget lowers the last test loss, experiment: softtarget, a: SoftTarget, b: Vanilla, metric: test_loss, where: {label_noise: [0, 0]}, paper: "−1.336 (its own paper, one seed)"}
- {claim: SoftTarget lowers the lowest test loss, experiment: softtarget, a: SoftTarget, b: Vanilla, metric: lowest_loss, where: {label_noise: [0, 0]}, paper: "−0.229 (its own paper, one seed)"}
- {claim: SoftTarget ends at a lower test loss than dropout, experiment: softtarget, a: SoftTarget, b: Dropout, metric: test_loss, where: {label_noise: [0, 0]}, paper: "as strong as dropout, in words"}
- {claim: SoftTarget raises accuracy, experiment: softtarget, a: SoftTarget, b: Vanilla, where: {label_noise: [0, 0]}, paper: not reported}
