# conda env create -f environment.yml && conda activate smc
# One channel only: mixing channels can quietly install a CPU build of PyTorch on a machine with a GPU.
name: smc
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.14
  - pytorch>=2.11
  - torchvision>=0.26
  - pip
  - pip:
      - -e .  # everything else is listed once, in pyproject.toml
