// Random numbers. As in torch_npu, a generator is a seed and an offset. The CPU draws the numbers from those two.
#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>

#include <cstring>

#include "devices.h"

namespace sim {

struct DeviceGenerator final : c10::GeneratorImpl {
  explicit DeviceGenerator(DeviceIndex index)
      : GeneratorImpl(Device(NPU, index), c10::DispatchKeySet(DispatchKey::PrivateUse1)) {}

  void set_current_seed(uint64_t seed) override { state = {seed, 0}; }
  uint64_t current_seed() const override { return state.seed; }
  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom(/*is_cuda=*/true));
    return state.seed;
  }
  void set_offset(uint64_t offset) override {
    TORCH_CHECK(offset % kStep == 0, "offset must be a multiple of 4");
    state.offset = offset;
  }
  uint64_t get_offset() const override { return state.offset; }
  void set_state(const c10::TensorImpl& bytes) override {
    at::detail::check_rng_state(bytes);
    TORCH_CHECK(bytes.numel() == sizeof state, "RNG state is wrong size");
    std::memcpy(&state, bytes.data(), sizeof state);
  }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const auto bytes = at::detail::empty_cpu({sizeof state}, at::kByte);
    std::memcpy(bytes.data_ptr(), &state, sizeof state);
    return bytes.getIntrusivePtr();
  }
  DeviceGenerator* clone_impl() const override {
    auto* twin = new DeviceGenerator(device_.index());
    twin->state = state;
    return twin;
  }

  // The CPU's generator reads only the low half of a seed, so the high bits are folded into it.
  uint64_t host_seed() const {
    constexpr uint64_t kOddMultiplier = 0x9E3779B97F4A7C15;
    return (state.seed * kOddMultiplier + state.offset) * kOddMultiplier >> 32;
  }
  void advance() { state.offset += kStep; }

  static constexpr uint64_t kStep = 4;
  struct {
    uint64_t seed = c10::default_rng_seed_val, offset = 0;
  } state;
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

// For one draw.
inline at::Generator host_generator(const at::Generator& generator) {
  TORCH_CHECK(generator.device().type() == NPU, "Expected a 'npu' device type for generator but found '",
              generator.device().type(), "'");
  auto* device = generator.get<DeviceGenerator>();
  auto host = at::detail::createCPUGenerator(device->host_seed());
  device->advance();
  return host;
}

// Seeds the host's generator from a device's for a while, for random ops that take none (native_dropout).
class LentGenerator {
 public:
  explicit LentGenerator(DeviceIndex index) : device(default_generator(index).get<DeviceGenerator>()) {
    host.set_current_seed(device->host_seed());
  }
  ~LentGenerator() {
    const bool drew = host.get<at::CPUGeneratorImpl>()->engine().data().next_ > 0;  // attention may have no dropout
    if (drew) device->advance();
    host.set_state(own_state);
  }

 private:
  DeviceGenerator* const device;
  at::Generator host = at::detail::getDefaultCPUGenerator();
  const Tensor own_state = host.get_state();
};

}  // namespace sim
