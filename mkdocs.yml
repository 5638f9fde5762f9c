site_name: oddsky
site_description: A PostgreSQL catalogue that finds the most anomalous galaxies in a survey
site_dir: build/site
strict: true
use_directory_urls: false # so that the site also opens from the disk
exclude_docs: hooks.py
theme:
  name: readthedocs
  highlightjs: false # it would load from another site
hooks: [docs/hooks.py]
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.venv/links]
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_signature_annotations: false
            members_order: source
            merge_init_into_class: true
nav:
  - Overview: index.md
  - Installation: installation.md
  - Tutorial: tutorial.md
  - Guides:
      - Loading data: guides/loading-data.md
      - Downloading from archives: guides/archives.md
      - From the GAMA archive to a release: guides/archive-tutorial.md
      - Running detectors: guides/detectors.md
      - Flags and corrections: guides/flags.md
      - Querying the catalogue: guides/querying.md
      - SQL cookbook: guides/cookbook.md
      - Plots, reports and comparisons: guides/plotting.md
      - Web explorer and TAP: guides/web-explorer.md
      - Releases: guides/releases.md
      - Database administration: guides/database.md
      - Running on a cluster: guides/cluster.md
  - Methods:
      - Headline detectors: methods/headline-detectors.md
      - Published methods: methods/published-methods.md
      - Benchmarks: benchmarks.md
  - Reference:
      - Python API: reference/python.md
      - Command line: reference/cli.md
      - Database schema: reference/schema.md
      - Glossary: glossary.md
      - Troubleshooting: troubleshooting.md
  - Development:
      - Architecture: architecture.md
      - Contributing: contributing.md
      - Changelog: changelog.md
