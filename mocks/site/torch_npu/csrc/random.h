// Random numbers: a CPU generator for each device, apart from the host's own.
#pragma once

#include <ATen/CPUGeneratorImpl.h>

#include "devices.h"

namespace sim {

struct DeviceGenerator final : c10::GeneratorImpl {
  explicit DeviceGenerator(DeviceIndex index)
      : GeneratorImpl(Device(NPU, index), c10::DispatchKeySet(DispatchKey::PrivateUse1)) {}

  void set_current_seed(uint64_t seed) override { host.set_current_seed(seed); }
  uint64_t current_seed() const override { return host.current_seed(); }
  uint64_t seed() override { return host.seed(); }
  void set_offset(uint64_t) override { TORCH_CHECK_NOT_IMPLEMENTED(false, kNoOffset); }
  uint64_t get_offset() const override { TORCH_CHECK_NOT_IMPLEMENTED(false, kNoOffset); }
  void set_state(const c10::TensorImpl& state) override { host.unsafeGetGeneratorImpl()->set_state(state); }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override { return host.unsafeGetGeneratorImpl()->get_state(); }
  DeviceGenerator* clone_impl() const override {
    auto* twin = new DeviceGenerator(device_.index());
    twin->host = host.clone();
    return twin;
  }

  static constexpr auto kNoOffset = "The simulated npu does not model Philox offsets";
  at::Generator host = at::detail::createCPUGenerator();
};

// These exist before the device starts, because seeding must not start it.
inline const at::Generator& default_generator(DeviceIndex index) {
  static auto* generators = [] {
    auto* all = new std::vector<at::Generator>;
    for (int i = 0; i < kMaxDevices; ++i) all->push_back(at::make_generator<DeviceGenerator>(i));
    return all;
  }();
  return generators->at(index < 0 ? current_device : index);
}

inline at::Generator host_generator(const at::Generator& generator) {
  TORCH_CHECK(generator.device().type() == NPU, "Expected a 'npu' device type for generator but found '",
              generator.device().type(), "'");
  return generator.get<DeviceGenerator>()->host;
}

// Lends a device's state to the host's generator, for random ops that take none (native_dropout).
class LentGenerator {
 public:
  explicit LentGenerator(DeviceIndex index) : device(host_generator(default_generator(index))) { swap(); }
  ~LentGenerator() { swap(); }

 private:
  void swap() {
    auto state = host.get_state();
    host.set_state(device.get_state());
    device.set_state(state);
  }
  at::Generator device, host = at::detail::getDefaultCPUGenerator();
};

}  // namespace sim
