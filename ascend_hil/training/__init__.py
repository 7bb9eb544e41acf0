"""A few training steps on verl's FSDP or Megatron engine, compared with plain transformers.

In pytest's process:  cases -> setups -> trial -> reference, compare
On each device:       programs -> verl_steps -> fsdp_engine or megatron_engine
In a CPU process:     reference_model
All three share the data classes in spec.py (what to train) and trace.py (what came out).
"""
