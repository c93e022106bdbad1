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
  - Reading: [files.md, arrayrecord.md, fields.md, messages.md, tensors.md, datasets.md, columns.md, functions.md, stored.md, loader.md, object-stores.md]
  - Jobs: [images.md, detection.md, transforms.md, augmentation.md, clips.md, video.md, audio.md, sequences.md, tfds.md, episodes.md, tokens.md, recipes.md, writing.md]
  - Frameworks: [pytorch.md, jax.md, keras.md, ray.md]
  - Porting: [porting.md, porting-slim.md]
  - More: [command.md, reliability.md, scale.md, speed.md, reference.md, internals.md]
