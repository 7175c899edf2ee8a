"""The JDK's six blocking queues, their non-blocking storage, and the binding of any queue to a pool.

Import the public names from `verified_pool`.
"""
