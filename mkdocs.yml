site_name: leanfit
site_description: Regularise neural networks, and see what each regularizer bought.
strict: true
exclude_docs: hooks.py
hooks: [docs/hooks.py]
validation: {omitted_files: warn, anchors: warn, unrecognized_links: warn}
theme:
  name: material
  font: false
  palette: {primary: teal}
  features: [content.code.copy, navigation.sections]
markdown_extensions: [pymdownx.highlight, pymdownx.superfences, tables, {toc: {permalink: true, toc_depth: 3}}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options: {heading_level: 3, show_root_heading: true, show_root_full_path: false, show_source: false, show_bases: false, docstring_section_style: list}
nav:
  - index.md
  - Tutorials:
      - tutorials/table.md
      - tutorials/own-loop.md
      - tutorials/pictures.md
      - tutorials/faster.md
  - Guides:
      - choosing.md
      - commands.md
      - files.md
      - tables.md
      - pictures.md
      - bags.md
      - own-loop.md
      - fit-tune-bag.md
      - integrations.md
      - faster.md
      - gpu.md
  - Methods:
      - methods/penalties.md
      - methods/units.md
      - methods/dropout.md
      - methods/dropconnect.md
      - methods/stochastic-depth.md
      - methods/monte-carlo.md
      - methods/early-stopping.md
      - methods/averaging.md
      - methods/augmentation.md
      - methods/picture-augmentation.md
      - methods/mixing.md
      - methods/sharing.md
      - methods/multitask.md
      - methods/pruning.md
      - methods/top-k.md
  - Reference:
      - reference/api.md
      - reference/commands.md
      - model-format.md
      - limits.md
      - benchmarks.md
      - architecture.md
