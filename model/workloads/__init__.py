"""Small programs that use the features which the model does not describe.

`check` searches the schedules of those in `scenarios/`, and `fuzz` draws them from `operations/`.
"""
