# What `smc reproduce` draws. For each notebook: the names that it gives to study.show, in the report's order, and the
# experiments that each one needs. `primary` stands for the experiments of the profile's primary contrasts.
01_method: {figure1: [], figure2: []}
02_comparison: {table1: [table1], table1_seeds: [table1], table2: [table2], table2_seeds: [table2]}
03_imagenet: {figure3: [figure3]}
04_augmentation: {table3: [table3], table3_seeds: [table3]}
05_label_noise: {figure4: [figure4], figure4_curves: [figure4], figure5: [figure5], figure5_curves: [figure5]}
06_alpha_and_tau: {figure6: [figure6a, figure6b], grid: [grid]}
07_channels: {table4: [table4], table4_seeds: [table4]}
08_open_questions:
  ablation: [ablation]
  rivals_compute: [rivals]
  rivals_stopping: [rivals]
  rivals_memorisation: [rivals]
  rivals: [rivals]
09_softtarget:
  softtarget_loss: [softtarget]
  softtarget: [softtarget]
  softtarget_verdicts: [softtarget]
  softtarget_colabels: [softtarget]
  softtarget_sweep: [softtarget_sweep]
10_verdicts:
  conclusion: [primary, table1, table2, figure3, table3, figure4, figure5, figure6a, figure6b, table4]
  primary: [primary]
  verdicts: &claims [table1, table2, figure3, table3, figure4, figure5, figure6a, figure6b, table4]
  primary_forest: [primary]
  primary_seeds: [primary]
  primary_runs: [primary]
  verdicts_forest: *claims
13_what_to_use:
  overruled: []
  recipe_contrasts: [human_labels, clean_labels]
  recipe_goal: &conditions [human_labels, clean_labels, planted_noise, other_labels]
  recipe_seeds: *conditions
  recipe_human: [human_labels]
  recipe_others: *conditions
  recipe_pieces: [pieces]
  tuning: [tuning]
  tuning_trials: [tuning]
