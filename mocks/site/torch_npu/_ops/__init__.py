"""The fused operators that verl calls, as differentiable torch code under the real signatures and limits."""
