"""Families of arms. Each has its sampler, its divergence, its posterior and its pair cost."""
