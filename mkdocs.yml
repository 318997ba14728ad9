site_name: rankpump
site_dir: build/site
use_directory_urls: false # so that the site also works from the file system
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false # so that the site needs no network
  navigation_depth: 3
extra_css: [site.css]
markdown_extensions:
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences
  - toc: { permalink: "#", toc_depth: 3 }
hooks: [scripts/site_hooks.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            docstring_section_style: list

nav:
  - Home: index.md
  - Start here:
      - Write a small launcher: tutorial-launcher.md
      - Run a PyTorch job: tutorial-pytorch.md
      - platforms.md
      - concepts.md
      - comparison.md
      - troubleshooting.md
  - Writing a launcher:
      - moving-over.md
      - api.md
      - launchers.md
      - hazards.md
  - Running jobs:
      - command.md
      - torchrun.md
      - console.md
      - diagnosis.md
      - log-folders.md
      - other-logs.md
      - slurm.md
      - hosts.md
  - Reference:
      - reference.md
      - flags.md
      - guarantees.md
      - limits.md
      - log-format.md
      - performance.md
      - changes.md
  - Working on rankpump:
      - architecture.md
      - development.md
