site_name: fnrl
strict: true
theme: {name: readthedocs, highlightjs: false}
hooks: [docs/site/hooks.py]
exclude_docs: site/
validation: {anchors: warn, omitted_files: warn}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options: {show_source: false, show_root_heading: true, docstring_style: null}
nav:
  - index.md
  - getting-started.md
  - switching.md
  - Methods: [algorithms.md, methods.md, values.md, teams.md, replay.md, pixels.md, extending.md]
  - Envs: [envs.md, actions.md]
  - Experiments: [many-runs.md, benchmarks.md, scaling.md, export.md, results.md]
  - Reference: [library.md, api.md, config.md, formats.md]
  - Development: [porting.md, architecture.md, contributing.md]
