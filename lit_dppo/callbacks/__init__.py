"""What happens between iterations, under either driver."""
