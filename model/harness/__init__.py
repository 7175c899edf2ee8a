"""Runs the real pool under the engine, and checks each of its steps.

`instrumented_pool` instruments the pool, and an `execution_context` is one execution on it. After each write,
`refinement_monitor` reads the state through `abstraction`, and checks it against the properties and, through
`conformance`, the model. `scenario_types` searches the schedules, and `trace_builder` explains a failure.
"""
