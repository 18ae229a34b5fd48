"""Many runs in one job: sweeps, diagnose and scale."""
