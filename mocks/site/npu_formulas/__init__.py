"""The fused operators that verl calls, as differentiable torch code under the real signatures and limits.

The simulated torch_npu offers them as they are. The fake CANN computes the real wheel's operators with them.
"""
