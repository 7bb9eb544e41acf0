"""What a node shows without a device: npu-smi, CANN's files and a light torch_npu.

`ascend_hil.simulation` loads this package by path, so its imports of itself are relative.
"""

from .files import write_node_files
from .light import light_node
from .smi_table import info_table

__all__ = ["info_table", "light_node", "write_node_files"]
