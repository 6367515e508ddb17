name: autograd-inspector
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.10
  - pytorch>=2.10
  - jupyterlab>=4
  - ipywidgets>=8.1
  - graphviz
  - pip
  - pip:
      - torchviz
      - --editable .
