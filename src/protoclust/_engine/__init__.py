"""What everything else stands on: the kernels, threads, jobs, memory and progress bars."""
