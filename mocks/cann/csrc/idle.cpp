// Functions that have nothing to do here but succeed. They read no argument, so CANN's headers are left out.
#include "devices.h"

#define SUCCEEDS(name)     \
  extern "C" long name() { \
    return 0;              \
  }
#define STARTS_THE_RUNTIME(name)    \
  extern "C" int name() {           \
    return cann::in_runtime([] {}); \
  }
#define NEEDS_A_DEVICE(name)       \
  extern "C" int name() {          \
    return cann::on_device([] {}); \
  }

// Waiting, since all work is done as it is submitted.
STARTS_THE_RUNTIME(aclrtSynchronizeStream)
STARTS_THE_RUNTIME(aclrtSynchronizeStreamWithTimeout)
STARTS_THE_RUNTIME(aclrtSynchronizeEvent)
STARTS_THE_RUNTIME(aclrtStreamWaitEvent)
STARTS_THE_RUNTIME(aclrtResetEvent)
STARTS_THE_RUNTIME(aclrtIpcGetEventHandle)
STARTS_THE_RUNTIME(aclrtPeekAtLastError)
STARTS_THE_RUNTIME(aclrtGetLastError)
NEEDS_A_DEVICE(aclrtSynchronizeDevice)
NEEDS_A_DEVICE(aclrtSynchronizeDeviceWithTimeout)

// Settings and permissions.
STARTS_THE_RUNTIME(aclrtSetStreamFailureMode)
STARTS_THE_RUNTIME(aclrtSetStreamAttribute)
STARTS_THE_RUNTIME(aclrtSetStreamOverflowSwitch)
STARTS_THE_RUNTIME(aclrtSetOpExecuteTimeOut)
STARTS_THE_RUNTIME(aclrtSetOpExecuteTimeOutV2)
STARTS_THE_RUNTIME(aclrtSetOpWaitTimeout)
STARTS_THE_RUNTIME(aclrtSetSysParamOpt)
STARTS_THE_RUNTIME(aclrtDeviceEnablePeerAccess)
STARTS_THE_RUNTIME(aclrtIpcMemSetImportPid)
STARTS_THE_RUNTIME(aclrtMemSetPidToShareableHandle)
STARTS_THE_RUNTIME(aclmdlRICaptureThreadExchangeMode)
NEEDS_A_DEVICE(aclrtSetDeviceSatMode)
NEEDS_A_DEVICE(aclrtCtxSetSysParamOpt)
SUCCEEDS(aclSetCompileopt)
SUCCEEDS(HcclSetConfig)
SUCCEEDS(MsprofRegisterCallback)
SUCCEEDS(aclAppLog)

// Giving back what the end of the process frees anyway.
STARTS_THE_RUNTIME(aclrtReleaseMemAddress)
STARTS_THE_RUNTIME(aclrtDestroyStream)
STARTS_THE_RUNTIME(aclrtDestroyStreamForce)
STARTS_THE_RUNTIME(aclrtResetDevice)
SUCCEEDS(aclFinalize)

// Arguments of the kernels that do nothing. Those that make one return a null pointer.
SUCCEEDS(aclCreateScalar)
SUCCEEDS(aclDestroyScalar)
SUCCEEDS(aclCreateScalarList)
SUCCEEDS(aclDestroyScalarList)
SUCCEEDS(aclCreateIntArray)
SUCCEEDS(aclDestroyIntArray)
SUCCEEDS(aclCreateFloatArray)
SUCCEEDS(aclDestroyFloatArray)
SUCCEEDS(aclCreateBoolArray)
SUCCEEDS(aclDestroyBoolArray)
SUCCEEDS(aclCreateTensorDesc)
SUCCEEDS(aclDestroyTensorDesc)
SUCCEEDS(aclCreateDataBuffer)
SUCCEEDS(aclDestroyDataBuffer)
SUCCEEDS(aclopCreateAttr)
SUCCEEDS(aclopDestroyAttr)
SUCCEEDS(aclSetTensorDescName)
SUCCEEDS(aclSetTensorFormat)
SUCCEEDS(aclSetTensorPlaceMent)
SUCCEEDS(aclSetTensorShape)
SUCCEEDS(aclopSetAttrBool)
SUCCEEDS(aclopSetAttrDataType)
SUCCEEDS(aclopSetAttrFloat)
SUCCEEDS(aclopSetAttrInt)
SUCCEEDS(aclopSetAttrListBool)
SUCCEEDS(aclopSetAttrListFloat)
SUCCEEDS(aclopSetAttrListInt)
SUCCEEDS(aclopSetAttrListListInt)
SUCCEEDS(aclopSetAttrString)
