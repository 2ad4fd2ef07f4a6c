# The variants that experiments compare, by the names that figures and tables give them. A profile can add its own.
# epoch_factor stretches the profile's epochs, schedule and all: the paper gives LSR 300 and SAM 150 for SMC's 200.
Vanilla: {method: vanilla}
LSR: {method: lsr, epoch_factor: 1.5}
DLB: {method: dlb, alpha: 1, tau: 3}  # its own, whatever a profile gives SMC
SAM: {method: sam, epoch_factor: 0.75}
SMC-2: {method: smc}
SMC-3: {method: smc, channels: 3}

Cutout: {method: vanilla, augment: cutout}
Cutout + SMC-2: {method: smc, augment: cutout}
AutoAugment: {method: vanilla, augment: autoaugment}
AutoAugment + SMC-2: {method: smc, augment: autoaugment}

# Controls, each of which changes one thing
Vanilla (equal compute): {method: vanilla, epoch_factor: 1.3333}
SMC-2 (shared views): {method: smc, views: shared}
SMC-2 (same step): {method: smc, teacher: same_step}
Shrinking weight only: {method: smc, teacher: none}
SMC-3 (KL averaged): {method: smc, channels: 3, kl_weight: 0.5}
SMC-2 (KL × τ²): {method: smc, kl_weight: tau^2}

# What people would use instead, or as well
Mixup: {method: mixup}
ELR: {method: elr}
SMC-2 + SAM: {method: smc, sam: true}
SoftTarget: {method: softtarget}
Dropout: {method: vanilla, dropout: 0.2}
