"""Proofs for any sizes: of the pool's `ctl` arithmetic with CrossHair, and of the model with Z3.

The model's proof reads in this order. `symbolic` executes Python on Z3 terms, `abstract_state` is a
`PoolState` of unknowns, `transition_system` turns the model's own rules into formulas, and `predicates` does
that for properties. `invariant` states the inductive invariant, `induction` checks it and the properties,
and `termination` checks progress and a ranking function. `runner` names the proofs.
"""
