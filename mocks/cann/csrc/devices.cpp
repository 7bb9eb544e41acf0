// Start-up and devices, after CANN 9.1.0. Paths are those of https://github.com/hicann/runtime, under src/.
// An index is what the program calls a device. A logical id is what ASCEND_RT_VISIBLE_DEVICES calls it.
// The handling of the mask, the start of the runtime and the error logs follow the source of CANN 9.1.0
// (hicann/runtime). They have not been observed on an NPU.
#include "devices.h"

#include <acl/acl.h>
#include <acl/acl_op_compiler.h>
#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <numeric>
#include <optional>
#include <sstream>

#include "node.h"

// From Python's stable interface, so that building needs none of its headers.
extern "C" {
int PyGILState_Ensure();
void PyGILState_Release(int);
void* PyImport_ImportModule(const char*);
void PyErr_Print();
}

namespace cann {
namespace {

constexpr auto kMaskVariable = "ASCEND_RT_VISIBLE_DEVICES";
constexpr char kNoCompiling[] = "disable";
constexpr int kVectorCores = 48;

struct Context {
  int index;
  int logical_id;
};

// A fork inherits all of it.
struct Runtime {
  std::recursive_mutex lock;
  bool started = false;
  bool has_default_device = false;
  std::string mask;                         // as it was at the start
  std::vector<int> visible;                 // logical ids, by index
  std::optional<std::vector<int>> tsd_ids;  // the TSD client's own reading of the mask
  std::map<int, Context> contexts;          // of the open devices, by index
};
Runtime& runtime = *new Runtime;
thread_local Context* current = nullptr;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "unset";
}

// The mask's ids, up to the first that is no number or no device.
std::vector<int> listed_ids(const char* mask) {
  std::vector<int> ids;
  std::istringstream entries(mask);
  for (std::string entry; std::getline(entries, entry, ',');) {
    if (entry.empty() || entry.size() > 9 || entry.find_first_not_of("0123456789") != std::string::npos) break;
    if (std::stoul(entry) >= node().chips.size()) break;
    ids.push_back(std::stoi(entry));
  }
  return ids;
}

// Runtime::GetVisibleDevices in runtime/core/src/runtime.cc.
std::vector<int> visible_ids() {
  const char* mask = std::getenv(kMaskVariable);
  if (!mask) {
    std::vector<int> all(node().chips.size());
    std::iota(all.begin(), all.end(), 0);
    return all;
  }
  auto ids = listed_ids(mask);
  const bool ascending = std::adjacent_find(ids.begin(), ids.end(), std::greater_equal()) == ids.end();
  return ascending ? ids : std::vector<int>();
}

// The TSD client reads the mask for itself, when the first device opens, and takes an empty one for none:
// ChangeUserDeviceIdToLogicDeviceId in tsd/tsdclient/src/client_manager.cpp.
void open_tsd(int index) {
  if (!runtime.tsd_ids) {
    const char* mask = std::getenv(kMaskVariable);
    runtime.tsd_ids = listed_ids(mask ? mask : "");
  }
  const auto count = runtime.tsd_ids->size();
  if (count > 0 && size_t(index) >= count) {
    const auto reason = "TsdOpen failed: device " + std::to_string(index) + " is beyond the " + std::to_string(count) +
                        " that the TSD client sees";
    throw Failure{ACL_ERROR_RT_DEV_SETUP_ERROR, reason, "TDT"};
  }
}

int logical_id_of(int index) {
  if (index < 0 || size_t(index) >= runtime.visible.size()) {
    const auto reason = "device " + std::to_string(index) + " is not in [0, " + std::to_string(runtime.visible.size()) +
                        "), under the mask " + runtime.mask;
    throw Failure{ACL_ERROR_RT_INVALID_DEVICEID, reason};
  }
  return runtime.visible[index];
}

void set_device(int index) {
  std::lock_guard guard(runtime.lock);
  const int logical_id = logical_id_of(index);
  if (!runtime.contexts.count(index)) {
    open_tsd(index);
    runtime.contexts[index] = {index, logical_id};
    log_event("open", {{"device", std::to_string(logical_id)},
                       {"mask", variable(kMaskVariable)},
                       {"runtime_mask", runtime.mask},
                       {"rank", variable("RANK")}});
  }
  current = &runtime.contexts[index];
}

bool names_default_device(const char* configuration) {
  std::ostringstream text;
  text << std::ifstream(configuration ? configuration : "").rdbuf();
  return text.str().find("\"defaultDevice\"") != std::string::npos;
}

// No Python of the fake's runs before this, so imports and forks are the wheel's alone.
void load_operators() {
  const int gil = PyGILState_Ensure();
  const bool loaded = PyImport_ImportModule("fake_cann_operators") != nullptr;
  if (!loaded) PyErr_Print();
  PyGILState_Release(gil);
  if (!loaded) throw gap("loading the operators for this release of torch_npu");
}

}  // namespace

// The first runtime call of any kind loads the chip's library and reads the mask, and no later call reads it again:
// CreateRuntimeImpl in runtime/core/src/plugin_manage/runtime_keeper.cc, and Runtime::Init.
void start_runtime(const char* caller) {
  std::lock_guard guard(runtime.lock);
  if (runtime.started) return;
  runtime.started = true;
  dlopen(node().runtime_library.c_str(), RTLD_NOW);
  runtime.mask = variable(kMaskVariable);
  runtime.visible = visible_ids();
  log_event("start", {{"call", caller}, {"mask", runtime.mask}});
}

// ApiImpl::CurrentContext in runtime/core/src/api_impl/api_impl.cc.
int current_device() {
  if (!current && !runtime.has_default_device) throw Failure{ACL_ERROR_RT_CONTEXT_NULL, "this thread has no device"};
  if (!current) set_device(0);
  return current->logical_id;
}

}  // namespace cann

using namespace cann;

extern "C" {

// Questions that start no runtime.

int drvGetDevNum(uint32_t* count) {
  *count = node().chips.size();
  return 0;
}

aclError aclsysGetCANNVersion(aclCANNPackageName package, aclCANNPackageVersion* answer) {
  const auto& version = package == ACL_PKG_NAME_DRIVER ? node().driver_version : node().cann_version;
  std::snprintf(answer->version, sizeof answer->version, "%s", version.c_str());
  return ACL_SUCCESS;
}

aclError aclsysGetVersionStr(char*, char* version) {
  std::snprintf(version, ACL_PKG_VERSION_MAX_SIZE, "%s", node().cann_version.c_str());
  return ACL_SUCCESS;
}

// The wheel asks only whether operators are compiled on first use, which from A2 on they are not.
size_t aclGetCompileoptSize(aclCompileOpt) {
  return sizeof kNoCompiling;
}

aclError aclGetCompileopt(aclCompileOpt, char* value, size_t size) {
  std::snprintf(value, size, "%s", kNoCompiling);
  return ACL_SUCCESS;
}

// All the others do.

aclError aclInit(const char* configuration) {
  return in_runtime([&] {
    runtime.has_default_device = names_default_device(configuration);
    if (runtime.has_default_device) logical_id_of(0);
    load_operators();
  });
}

const char* aclrtGetSocName() {
  start_runtime(__func__);
  return node().soc_name.c_str();
}

aclError aclrtGetDeviceCount(uint32_t* count) {
  return in_runtime([&] {
    *count = runtime.visible.size();
    if (*count == 0) throw Failure{ACL_ERROR_RT_NO_DEVICE, "no device is visible under the mask " + runtime.mask};
  });
}

aclError aclrtSetDevice(int32_t index) {
  return in_runtime([&] { set_device(index); });
}

aclError aclrtGetDevice(int32_t* index) {
  start_runtime(__func__);
  if (!current && !runtime.has_default_device) return ACL_ERROR_RT_CONTEXT_NULL;
  *index = current ? current->index : 0;
  return ACL_SUCCESS;
}

aclError aclrtGetCurrentContext(aclrtContext* context) {
  start_runtime(__func__);
  *context = current;
  return current ? ACL_SUCCESS : ACL_ERROR_RT_CONTEXT_NULL;
}

aclError aclrtSetCurrentContext(aclrtContext context) {
  return in_runtime([&] { current = static_cast<Context*>(context); });
}

aclError aclrtGetPrimaryCtxState(int32_t index, uint32_t*, int32_t* active) {
  return in_runtime([&] {
    std::lock_guard guard(runtime.lock);
    *active = runtime.contexts.count(index);
  });
}

aclError aclrtDeviceGetUuid(int32_t index, aclrtUuid* uuid) {
  return in_runtime([&] { std::memset(uuid, logical_id_of(index) + 1, sizeof *uuid); });
}

aclError aclrtDeviceGetBareTgid(int32_t* pid) {
  return in_runtime([&] { *pid = getpid(); });
}

aclError aclrtDeviceCanAccessPeer(int32_t* can, int32_t, int32_t) {
  return in_runtime([&] { *can = 1; });
}

// From A2 on, chips have infinities and bfloat16, and kernels that are compiled already.
aclError aclGetCannAttribute(aclCannAttr attribute, int32_t* value) {
  return in_runtime([&] { *value = attribute != ACL_CANN_ATTR_JIT_COMPILE; });
}

aclError aclrtGetSysParamOpt(aclSysParamOpt, int64_t* value) {
  return in_runtime([&] { *value = 0; });
}

// The wheel asks for the numbers of cores and the size of the L2 cache. No check reads them.
aclError aclGetDeviceCapability(uint32_t, aclDeviceInfo, int64_t* value) {
  return in_runtime([&] { *value = kVectorCores; });
}

}  // extern "C"
