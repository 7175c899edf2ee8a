"""The public executor classes. They validate arguments and delegate to `core` and `features`."""
