"""What tests and benchmarks share: site launchers, simulated clients and synthetic data. It is not in the wheel."""
