"""Driver and CANN versions seen in the field, with where each was seen.

Each value says whether the version reaches the vendor's floor for IPC, driver 25.3.RC1 or CANN 8.3.RC1:
https://github.com/Ascend/pytorch/blob/9e73e708ab9350d203475609f36f8a43f6a0c2ab/docs/zh/developer_notes/memory_management/memory_sharing_ipc.md
An alpha, beta, B or T build counts as the release that it leads to.
"""

DRIVERS = {
    "23.0.rc2.3": False,  # https://github.com/Ascend/mind-cluster
    "23.0.0": False,  # https://github.com/vllm-project/vllm-ascend/issues/218
    "23.0.2.1": False,  # https://github.com/youyve/nputop/blob/67b85a0014a07eb1bdf3d0fc25c41af937851209/tests/test_libascend.py
    "23.0.5": False,  # https://github.com/Ascend/mind-cluster
    "23.0.7": False,  # https://github.com/Ascend/mind-cluster/blob/22bb3d987bc0208c3eb7395e222b661276133c58/component/ascend-faultdiag/test/st_module_testcase/kg_parse/npu_info_after.txt
    "24.1.rc1": False,  # https://github.com/vllm-project/vllm-ascend/issues/955
    "24.1.rc2": False,  # https://github.com/vllm-project/vllm-ascend/issues/1209
    "24.1.RC2": False,  # https://github.com/gpustack/gpustack/blob/a7ac3f52a45e22ecc23f6d13c0148ab9918f0236/tests/detectors/npu_smi/data/ai-server_atlas-800-training-server_model-9010_version-24.1.RC2.txt
    "24.1.rc2.2": False,  # https://github.com/vllm-project/vllm-ascend/issues/629
    "24.1.rc3": False,  # https://github.com/gpustack/gpustack/issues/1514
    "24.1.rc3.7": False,  # https://github.com/vllm-project/vllm-ascend/issues/2035
    "24.1.0": False,  # https://github.com/vllm-project/vllm-ascend/issues/3403
    "24.1.0.1": False,  # https://github.com/Project-HAMi/ascend-device-plugin/issues/23
    "25.0.rc1.1": False,  # https://github.com/vllm-project/vllm-ascend/issues/5021
    "25.0.rc1.b010": False,  # a public file on GitHub
    "25.2.0": False,  # https://github.com/vllm-project/vllm-ascend/issues/4284
    "25.2.1": False,  # https://github.com/ModelEngine-Group/unified-cache-management/issues/748
    "25.2.2": False,  # https://github.com/vllm-project/vllm-ascend/issues/5606
    "25.3.rc1": True,  # https://github.com/vllm-project/vllm-ascend/issues/3899
    "25.3.rc1.2": True,  # https://github.com/verl-project/verl/blob/1dda039b9c6311889a9c9a26040677e1254814f9/tests/utils/test_check_ipc_version_support_on_npu.py
    "25.5.t3.b001": True,  # https://github.com/verl-project/verl/blob/1dda039b9c6311889a9c9a26040677e1254814f9/tests/utils/test_check_ipc_version_support_on_npu.py
    "25.5.t7": True,  # https://github.com/vllm-project/vllm-ascend/issues/13449
    "25.5.0": True,  # https://github.com/verl-project/verl/blob/v0.9.0/docs/ascend_tutorial/get_start/install_guidance.rst
    "25.5.1": True,  # https://github.com/Project-HAMi/website/blob/0d64adad4e9da89c3626c2e35ef9cc466ef62dbc/tutorials/labs/volcano-ascend-vnpu.md
    "25.5.2": True,  # https://github.com/vllm-project/vllm-ascend/issues/13540
    "26.0.rc1": True,  # https://github.com/verl-project/verl/issues/6756
    "26.0.rc2": True,  # https://github.com/vllm-project/vllm-ascend/issues/12980
    "26.1.0": True,  # a public paste
    "25.1.rc1": False,  # https://github.com/vllm-project/vllm-ascend/issues/14166
    "25.1.rc2": False,  # https://github.com/demouo/npu-top/blob/aa56766c19aa7e5b36d0cef85fea6b8d15600f6d/README.md
    "25.1.rc3": False,  # a public file on GitHub
    "25.6.rc1.b169": True,  # a public file on GitHub
    "25.7.rc1": True,  # https://github.com/SwanHubX/SwanLab/pull/1719
    "25.7.rc1.1": True,  # https://github.com/vllm-project/vllm-ascend/issues/12141
    "25.7.rc1.6": True,  # https://github.com/baicai-1145/nputop/blob/c6ea0134ef99a696cc32739fc95c5f07cd3f69cb/ADAPT_950PR.md
    "25.7.rc1.10": True,  # a public file on GitHub
}

CANNS = {
    "7.0.RC1.alpha003": False,  # https://github.com/Ascend/pytorch/issues/7
    "8.0.T6": False,  # a public file on GitHub
    "8.0.RC3": False,  # a public file on GitHub
    "8.0.0": False,  # https://github.com/vllm-project/vllm-ascend/issues/632
    "8.1.T6": False,  # https://github.com/vllm-project/vllm-ascend/issues/629
    "8.1.RC1": False,  # https://github.com/vllm-project/vllm-ascend/issues/629
    "8.2.RC1": False,  # https://github.com/Ascend/pytorch/blob/9e73e708ab9350d203475609f36f8a43f6a0c2ab/COMPATIBILITY.en.md
    "8.3.RC1": True,  # https://github.com/vllm-project/vllm-ascend/issues/3899
    "8.3.RC2": True,  # https://github.com/vllm-project/vllm-ascend/issues/5021
    "8.5.0": True,  # https://github.com/Ascend/mind-cluster
    "8.5.0.B160": True,  # https://github.com/verl-project/verl/issues/5441
    "9.0.0.beta2": True,  # a public file on GitHub
    "9.0.T500": True,  # a public file on GitHub
    "9.1.0": True,  # a public paste
    "9.2.0": True,  # a public file on GitHub
    "8.1.RC1.alpha001": False,  # https://github.com/Ascend/cann-container-image
    "8.2.rc1.alpha003": False,  # https://github.com/Ascend/cann-container-image
    "8.2.rc2": False,  # https://github.com/Ascend/cann-container-image
    "8.3.rc1.alpha001": True,  # https://github.com/Ascend/cann-container-image
    "8.3.rc1.alpha002": True,  # https://github.com/Ascend/cann-container-image
    "8.3.rc1.alpha003": True,  # https://github.com/Ascend/cann-container-image
    "8.5.0.alpha001": True,  # https://github.com/Ascend/cann-container-image
    "8.5.0.alpha002": True,  # https://github.com/Ascend/cann-container-image
    "8.5.1": True,  # https://github.com/Ascend/cann-container-image
    "8.5.2": True,  # https://github.com/Ascend/cann-container-image
    "9.0.0-beta.1": True,  # https://github.com/Ascend/cann-container-image
    "9.0.0-beta.2": True,  # https://github.com/Ascend/cann-container-image
    "9.0.0": True,  # https://github.com/Ascend/cann-container-image
    "9.0.1": True,  # https://github.com/Ascend/cann-container-image
    "9.1.0-beta.1": True,  # https://github.com/Ascend/cann-container-image
    "9.1.0-beta.3": True,  # https://github.com/Ascend/cann-container-image
}
