"""Simulators that step thousands of copies as tensors, such as mjlab and Isaac Lab."""
