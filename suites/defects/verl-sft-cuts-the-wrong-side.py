"""With its default pad_mode, SFT cuts off a dialogue's end although truncation is left. Needs verl, on a CPU."""

from unittest.mock import MagicMock

import torch
from verl.utils.dataset.multiturn_sft_dataset import MultiTurnSFTDataset

tokens = torch.arange(6)
data = MagicMock(pad_mode="no_padding", truncation="left", max_length=3, processor=None, enable_thinking=None)
data._build_messages.return_value = [{"role": "assistant"}]
data._process_single_message.return_value = tokens, tokens, tokens, {}
kept = MultiTurnSFTDataset.__getitem__(data, 0)["input_ids"].tolist()
print(f"of the tokens 0 to 5, truncation=left keeps {kept}")
raise SystemExit(kept != [3, 4, 5])
