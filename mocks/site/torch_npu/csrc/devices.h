// Which devices exist, and which one is current. Nothing is fixed until the first use.
#pragma once

#include <ATen/core/Tensor.h>

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>

namespace sim {

using at::Tensor;
using c10::Device;
using c10::DeviceIndex;
using c10::DispatchKey;

constexpr auto NPU = c10::DeviceType::PrivateUse1;
constexpr int kMaxDevices = 64;

// Python owns the node's description. `initialize` calls sim_start(), or writes why it cannot.
struct Driver {
  int (*count)();
  void (*initialize)(char* error, size_t size);
};

inline Driver driver;
inline std::atomic<int> started_devices{0};
inline uint64_t missing_dtypes = 0;  // one bit for each ScalarType that this chip has no kernels for
inline thread_local DeviceIndex current_device = 0;

inline int device_count() {
  return started_devices ? started_devices.load() : driver.count();
}

inline void ensure_started() {
  if (started_devices) return;
  char error[1024] = "";
  driver.initialize(error, sizeof error);
  TORCH_CHECK(started_devices, error);
}

// A valid index of a started device. A negative one means the current device.
inline DeviceIndex resolve(DeviceIndex index) {
  ensure_started();
  TORCH_CHECK(index < started_devices, "Invalid device ID. npu:", int(index), " was asked for and ",
              started_devices.load(), " are visible, error code is 107001");
  return index < 0 ? current_device : index;
}

inline bool on_npu(const Tensor& tensor) {
  return tensor.defined() && tensor.device().type() == NPU;
}

// As note() in _questions.py.
inline void note_question(const char* question) {
  const char* notes = getenv("ASCEND_HIL_SIM_QUESTIONS");
  if (!notes) return;
  const int file = open(notes, O_WRONLY | O_APPEND);
  TORCH_CHECK(dprintf(file, "[\"%s\", []]\n", question) > 0, "cannot write to ", notes);
  close(file);
}

inline void check_computable(c10::ScalarType dtype) {
  if (c10::isFloat8Type(dtype)) note_question("has_float8");
  TORCH_CHECK(!(missing_dtypes >> int(dtype) & 1), dtype, " has not been supported on this chip");
}

}  // namespace sim
