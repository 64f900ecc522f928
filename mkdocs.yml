site_name: safeimitate
site_description: A run-time safety monitor for imitation learning
use_directory_urls: false  # so that the pages also open from files
exclude_docs: |
  _site/*
  !_site/style.css
watch: [README.md, CHANGELOG.md, safeimitate, envs]
hooks: [docs/_site/pages.py]
extra_css: [_site/style.css]

not_in_nav: licence.md
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # it would come from another host
  icon:
    logo: material/shield-check
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra:
  generator: false

markdown_extensions:
  - pymdownx.highlight:
      pygments_lang_class: true
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # the same anchors as GitHub's

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., envs]
          options:
            extensions: [docs/_site/docstrings.py]
            docstring_section_style: list
            filters: ["!^_"]
            members_order: source
            inherited_members: [executed, finish, reset]
            group_by_category: false
            merge_init_into_class: true
            separate_signature: true
            show_signature_annotations: true
            signature_crossrefs: true
            line_length: 80
            show_attribute_values: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - Home: index.md
  - Tutorials:
      - tutorials/own-policy.md
      - tutorials/robot.md
  - Guides:
      - Monitoring:
          - monitor.md
          - alarms.md
          - guarantee.md
          - failures.md
          - cameras.md
          - drift.md
      - Your data and policy:
          - episodes.md
          - recipes.md
          - logs.md
          - policies.md
          - spaces.md
          - cloning.md
      - Acting on alarms:
          - safety-actions.md
          - vector.md
          - dagger.md
      - Testing:
          - evaluate.md
          - baselines.md
          - certify.md
          - tasks.md
      - Without episodes:
          - detectors.md
          - open-set.md
  - Reference:
      - glossary.md
      - cli.md
      - formats.md
      - signals.md
      - incongruence.md
      - files.md
      - architecture.md
  - API: []  # filled by docs/_site/pages.py
  - Results:
      - results/index.md
      - results/faults.md
      - results/own-failures.md
      - results/recordings.md
      - results/safety.md
      - results/guarantee.md
      - results/cloning.md
      - results/speed.md
      - results/studies.md
  - Changelog: changelog.md
