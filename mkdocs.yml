site_name: jstructreg
site_description: Certified, batched structured regression in JAX
strict: true
exclude_docs: |
  *.py
  __pycache__/
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]

extra_css: [wide.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/reference/fences.py]
            docstring_section_style: list
            docstring_options: {warn_unknown_params: false}
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - index.md
  - Manual:
      - fitting.md
      - penalties.md
      - losses.md
      - choosing-lam.md
      - batching.md
      - derivatives.md
      - plots.md
      - saving.md
  - Simulation:
      - studies.md
      - theory.md
      - reproductions.md
  - Other packages:
      - scikit-learn.md
      - optax.md
      - benchmarks.md
  - Reference:
      - reference/fitting.md
      - reference/penalties-and-losses.md
      - reference/studies.md
      - reference/layers.md
      - architecture.md
