"""The options with which MindSpeed and vllm-ascend label each process group."""


class ProcessGroupHCCL:
    class Options:
        hccl_config: dict[str, object] = {}  # noqa: RUF012  (MindSpeed looks for it on the class)

        def __init__(self) -> None:
            self.hccl_config = {}
