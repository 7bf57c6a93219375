# Keys and their defaults come from the typed schema; docs/configuration.md lists them.
defaults:
  - rft_schema
  - _self_
  - task: auto
  - backend: auto
  - reflector: self
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none
