"""`python -m benchmarks` times opreg beside whichever peers are installed."""
