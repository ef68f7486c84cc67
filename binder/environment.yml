name: msacc-nb
channels:
  - conda-forge
dependencies:
  - python=3.14
  - pip
