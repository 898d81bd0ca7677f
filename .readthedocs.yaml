version: 2
build:
  os: ubuntu-24.04
  tools:
    python: "3.13"
  jobs:
    install:
      - pip install ".[docs]"
    build:
      html:
        - python -m sphinx -W -c docs . $READTHEDOCS_OUTPUT/html
