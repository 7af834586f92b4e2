version: v2
modules:
  - path: proto
    excludes:
      - proto/python
lint:
  use:
    - STANDARD
    - COMMENTS
breaking:
  use:
    - FILE
