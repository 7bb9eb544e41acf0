"""Where all sequences of a batch have one length, verl garbles Qwen3.5's four rows of position ids.

`left_right_2_no_padding` leaves it to torch to find the ragged dimension. With equal shapes torch takes the four rows,
and `maybe_fix_3d_position_ids` later calls the tokens ragged all the same. Needs only verl and a CPU.
"""

import torch
from verl.utils import tensordict_utils as tu
from verl.workers.utils.padding import left_right_2_no_padding


def positions_of_the_first_sequence(lengths: tuple[int, int]) -> list[int]:
    mask = (torch.arange(12) < torch.tensor(lengths)[:, None]).long()
    columns = {"input_ids": mask, "attention_mask": mask, "response_mask": mask[:, 2:]}
    data = left_right_2_no_padding(tu.get_tensordict(columns | {"position_ids": torch.arange(12).repeat(2, 4, 1)}))
    tu.maybe_fix_3d_position_ids(data)  # this and the next two calls are the FSDP engine's
    (micro_batch,) = tu.chunk_tensordict(data, 1)
    return torch.nested.to_padded_tensor(micro_batch["position_ids"], 0, (2, 4, 12))[0, 0].tolist()


found = {lengths: positions_of_the_first_sequence(lengths) for lengths in ((12, 11), (12, 12))}
for lengths, positions in found.items():
    print(f"with the lengths {lengths}, the first sequence gets the positions {positions}")
raise SystemExit(found[12, 12] != list(range(12)))
