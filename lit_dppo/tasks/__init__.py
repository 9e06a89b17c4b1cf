"""MuJoCo tasks that step many simulations at once."""
