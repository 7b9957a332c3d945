"""What every estimator stands on: the kernels, threads, input checks and progress bars."""
