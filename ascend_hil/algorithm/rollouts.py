"""One batch of responses, padded as in a trainer. Masked places hold noise, so that a leak through the mask shows."""

from dataclasses import dataclass

import numpy as np

from ascend_hil.models.tiny import seeded

PROMPT_WIDTH, WIDTH = 6, 12
EXPERTS = 5
_STEP = 2.0**-14  # exact in fp32, and so small that the epsilon beside a deviation matters

# The prompt, the response's length and its score. Groups are mixed, as after balancing.
_RESPONSES = (
    ("varied", 12, 1.0),
    ("all right", 3, 1.0),
    ("close", 7, 0.5),
    ("varied", 1, -0.5),
    ("tie at the top", 9, 1.0),
    ("close", 4, 0.5 + _STEP),
    ("varied", 0, 0.0),  # aborted
    ("all right", 11, 1.0),
    ("close", 10, 0.5 + 3 * _STEP),
    ("tie at the top", 5, 0.0),
    ("varied", 8, 0.25),
    ("all right", 2, 1.0),
    ("close", 6, 0.5 + 4 * _STEP),
    ("tie at the top", 9, 1.0),
    ("varied", 10, 0.75),
    ("varied", 7, 0.0),
)


@dataclass(frozen=True)
class Rollouts:
    """Arrays have a row for each response, and most a column for each token. All values are exact in fp32."""

    groups: np.ndarray
    prompt_lengths: np.ndarray
    lengths: np.ndarray
    counted: np.ndarray  # False for padding and for a tool's output
    scores: np.ndarray  # on each response's last token
    parts: dict[str, np.ndarray]  # scores of other kinds, one for each response
    greedy_scores: np.ndarray
    log_probs: np.ndarray  # of the policy that is being trained; the next four are relative to it
    old: np.ndarray
    reference: np.ndarray
    teacher: np.ndarray
    rollout: np.ndarray
    entropy: np.ndarray
    squared_probs: np.ndarray
    advantages: np.ndarray
    importance: np.ndarray
    values: np.ndarray
    old_values: np.ndarray
    returns: np.ndarray
    routes: np.ndarray  # for each token of the response, layer and choice

    @property
    def present(self) -> np.ndarray:
        return np.arange(WIDTH) < self.lengths[:, None]

    def group_of(self, row: int) -> np.ndarray:
        return np.flatnonzero(self.groups == self.groups[row])


def rollouts(*, tool_outputs: bool = True, lone_response: bool = False, rejected_response: bool = False) -> Rollouts:
    groups, lengths, scores = map(np.array, zip(*_RESPONSES, strict=True))
    if lone_response:
        groups[0] = "alone"
    random, count, places = seeded("rollouts"), len(lengths), np.arange(WIDTH)

    def around(centre: np.ndarray | float, spread: float, width: int = WIDTH) -> np.ndarray:
        return (centre + random.normal(0, spread, (count, width))).astype(np.float32).astype(np.float64)

    counted, last = places < lengths[:, None], places == lengths[:, None] - 1
    if tool_outputs:
        counted[np.ix_(lengths >= 8, [3, 4, 5])] = False
    if rejected_response:  # as rollout correction leaves it: it has tokens, and none counts
        counted[1] = False
    log_probs = np.minimum(around(-1.6, 0.7), -0.125)
    # Whole responses have drifted too, so that a ratio for each sequence is clipped in some of them.
    old = np.minimum(around(log_probs + around(0, 0.4, 1), 0.6), -0.125)
    values = around(0.5, 0.5)
    return Rollouts(
        groups,
        prompt_lengths=random.randint(1, PROMPT_WIDTH + 1, count),
        lengths=lengths,
        counted=counted,
        scores=scores[:, None] * last,
        parts={name: random.randint(0, 3, count) * (lengths > 0) / 2 for name in ("format", "accuracy")},
        greedy_scores=around(0.5, 0.3, 1)[:, 0],
        log_probs=log_probs,
        old=old,
        reference=around(log_probs, 0.5),
        teacher=around(log_probs, 0.8),
        rollout=around(old, 0.35),
        entropy=around(2, 0.4),
        squared_probs=np.maximum(around(0.3, 0.1), np.exp(2 * old)).astype(np.float32).astype(np.float64),
        advantages=around(around(0, 1, 1), 0.3) * (groups != "all right")[:, None],
        importance=around(1, 0.2),
        values=values,
        old_values=around(values, 0.4),
        returns=around(values, 0.6),
        routes=random.randint(1, EXPERTS, (count, WIDTH, 3, 2)) * ~last[:, :, None, None],  # the last is never routed
    )
