"""Stateful fuzzing of the real pool with Hypothesis."""

from .state_machine import PoolMachine

__all__ = ["PoolMachine"]
