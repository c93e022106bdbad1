site_name: feedline
theme:
  name: readthedocs
  highlightjs: false
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_source: false
            show_root_heading: true
            show_root_full_path: false
            show_bases: false
            heading_level: 3
            members: false
            members_order: source
            filters: ["!^_"]
            merge_init_into_class: true
            separate_signature: true
            docstring_section_style: list
            docstring_options: {warnings: false}
nav:
  - index.md
  - By job: [images.md, detection.md, video.md, audio.md, spectrograms.md, tokens.md, episodes.md, tables.md, sequences.md, recipes.md]
  - Porting: [porting.md, porting-pytorch.md, porting-grain.md, porting-slim.md]
  - Frameworks: [pytorch.md, jax.md, keras.md, ray.md]
  - Files and formats: [files.md, object-stores.md, tfds.md, arrayrecord.md, fields.md, tensors.md, messages.md, writing.md, command.md]
  - Datasets and loaders: [datasets.md, columns.md, transforms.md, augmentation.md, clips.md, functions.md, stored.md, loader.md]
  - Background: [speed.md, reliability.md, scale.md, reference.md, internals.md]
