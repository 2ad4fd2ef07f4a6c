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

# This suite's own recipe and its rivals, each with the compute of SMC-2: four passes an image for the profile's epochs
SMC-2 + Relabel + Mixup: {method: smc+relabel+mixup}
Mixup (equal compute): {method: mixup, epoch_factor: 1.3333}
ELR (equal compute): {method: elr, epoch_factor: 1.3333}
ELR + Mixup + EMA: {method: elr+mixup+ema, epoch_factor: 0.9756}
PS-KD (equal compute): {method: pskd, epoch_factor: 1.3333}
EMA (equal compute): {method: ema, epoch_factor: 1.2903}

# The recipe with one piece taken out. Without relabelling, SMC keeps the recipe's alpha and tau.
Without mixup: {method: smc+relabel}
Without relabelling: {method: smc+mixup, alpha: 0.7, tau: 1}
Without alignment: {method: smc+relabel+mixup, align: false}
Without sharpening: {method: smc+relabel+mixup, sharpening: 1}
