"""What a check of the model and a check of the real pool share.

`loader` builds the `check_target`: a pool class and its properties. `checker` evaluates the properties.
`scenario_base` is the interface of anything that `check` can search.
"""
