import pytest

from ascend_hil.lab.batches import attempt


@pytest.mark.parametrize(
    ("error", "declined"),
    [
        (RuntimeError("HCCL allreduce: Unsupported data type at::kDouble"), True),
        (RuntimeError("HCCL function error: HcclAllReduce, error code is 5"), True),
        (RuntimeError("HCCL function error: HcclAllReduce, error code is 9"), False),
        (RuntimeError("The aicore execution is abnormal, error code is 507015"), False),
        (NotImplementedError("The simulated npu does not support this"), False),
    ],
)
def test_only_an_unsupported_call_counts_as_declined(error, declined):
    def call():
        raise error

    assert attempt(call).declined is declined
