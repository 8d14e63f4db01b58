site_name: fnrl
strict: true
theme: {name: readthedocs, highlightjs: false}
hooks: [docs/site/hooks.py]
exclude_docs: |
  site/*
  !site/wide.css
extra_css: [site/wide.css]
validation: {anchors: warn, omitted_files: warn}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options: {show_source: false, show_root_heading: true, docstring_style: google, docstring_section_style: list}
nav:
  - Overview: index.md
  - Guides: [getting-started.md, envs.md, extending.md, benchmarks.md, scaling.md, export.md]
  - Algorithms: [algorithms.md, sac.md, td3.md, ppo.md, values.md, teams.md, methods.md]
  - Topics: [concepts.md, many-runs.md, suites.md, actions.md, memory.md, pixels.md, replay.md, troubleshooting.md]
  - Coming from PyTorch: [switching.md, porting.md]
  - Reference: [results.md, config.md, library.md, api.md, formats.md]
  - Development: [architecture.md, contributing.md]
