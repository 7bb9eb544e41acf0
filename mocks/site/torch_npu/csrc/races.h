// What the device tells order.h, the race checker.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>
#include <pthread.h>

#include "devices.h"
#include "order.h"

namespace sim {

inline thread_local c10::StreamId current_streams[kMaxDevices] = {};

namespace races {

inline Order* order = nullptr;
inline std::mutex& lock = *new std::mutex;
inline thread_local int muted = 0;  // inside the simulator's own work, which a real device would not do

struct Mute {
  Mute() { ++muted; }
  ~Mute() { --muted; }
};

inline bool watching() {
  return order && !muted;
}

// CPU operators never reach the device. A profiler's callback sees them, and is on only while pinned memory is in use.
inline at::CallbackHandle host_callback;
inline bool host_is_watched = false;

template <class Change>
void update(const Change& change) {
  if (!order) return;
  std::lock_guard guard(lock);
  change(*order);
  if (order->pinned_work_is_pending() == host_is_watched) return;
  (host_is_watched = !host_is_watched) ? at::reenableCallback(host_callback) : at::disableCallback(host_callback);
}

inline int lane_of(const c10::Stream& stream) {
  return order->lane(stream.device_index(), stream.id());
}

inline int current_lane(DeviceIndex device) {
  return order->lane(device, current_streams[device]);
}

inline Span span_of(const Tensor& tensor) {
  const auto low = uintptr_t(tensor.storage().data()) + tensor.storage_offset() * tensor.itemsize();
  size_t extent = 1, period = 0, outer = 0;
  for (int64_t i = 0; i < tensor.dim(); ++i) {
    const size_t stride = tensor.strides()[i], reach = (tensor.sizes()[i] - 1) * stride;
    extent += reach;
    if (reach && stride > period) period = stride, outer = reach;
  }
  const size_t run = extent - outer, item = tensor.itemsize();
  return run < period ? Span{low, low + extent * item, period * item, run * item} : Span{low, low + extent * item};
}

// These touch only the indexed rows of their first argument. They take (dim, index), or a list of indices.
inline const std::set<std::string> kByIndex = {"aten::index_copy_",  "aten::index_add_",       "aten::index_fill_",
                                               "aten::index_select", "aten::_index_put_impl_", "aten::index"};
constexpr int64_t kMostRows = 4096;  // comparing two accesses takes the product of their rows

inline std::shared_ptr<const Spans> indexed_rows(c10::ArrayRef<c10::IValue> arguments) {
  const bool has_dim = arguments[1].isInt();
  const auto indices = has_dim ? arguments.slice(2, 1) : arguments[1].toListRef();
  const auto given = std::ranges::find_if(indices, [](auto& it) { return it.isTensor() && it.toTensor().defined(); });
  const auto& tensor = arguments[0].toTensor();
  if (given == indices.end() || !tensor.numel() || !tensor.dim()) return nullptr;
  const auto type = given->toTensor().scalar_type();
  if ((type != at::kLong && type != at::kInt) || given->toTensor().numel() > kMostRows) return nullptr;
  const auto index = given->toTensor().to(at::kLong).contiguous();
  const int64_t dim = has_dim ? arguments[1].toInt() : given - indices.begin(), count = tensor.size(dim);
  const Span first = span_of(tensor.select(dim, 0));
  auto rows = std::make_shared<Spans>();
  for (const auto row : std::span(index.const_data_ptr<int64_t>(), index.numel())) {
    const size_t shift = (row + count) % count * tensor.stride(dim) * tensor.itemsize();
    rows->push_back({first.low + shift, first.high + shift, first.period, first.run});
  }
  return rows;
}

struct Launch {
  c10::SmallVector<Access, 6> accesses;

  static Launch of(at::TensorList reads, at::TensorList writes) {
    Launch launch;
    for (const auto& tensor : reads) launch.add(tensor, false);
    for (const auto& tensor : writes) launch.add(tensor, true);
    return launch;
  }
  void add(const Tensor& tensor, bool writes) {
    if (tensor.numel() && tensor.has_storage()) accesses.push_back({span_of(tensor), writes});
  }
  void sign(const char* op) {
    const auto* stack = current_stack();
    for (auto& access : accesses) access.op = op, access.stack = stack;
  }
  void on_device(DeviceIndex device, const char* op, bool blocks = false) {
    sign(op);
    update([&](Order& order) { order.launch(current_lane(device), {accesses.data(), accesses.size()}, blocks); });
  }
  void on_host(const char* op) {
    sign(op);
    update([&](Order& order) {
      for (const auto& access : accesses) order.touch(access);
    });
  }
};

inline void kernel(const char* op, const Tensor& tensor, bool writes) {
  if (!watching() || !on_npu(tensor)) return;
  Launch launch;
  launch.add(tensor, writes);
  launch.on_device(tensor.device().index(), op);
}

// The driver stages pageable memory before it returns, so only a pinned side stays in use.
inline void copy(const Tensor& from, const Tensor& to, bool non_blocking) {
  if (!watching()) return;
  const bool blocks = on_npu(to) ? !on_npu(from) && !non_blocking : !non_blocking || !to.is_pinned();
  Launch::of(from, to).on_device((on_npu(from) ? from : to).device().index(), "aten::copy_", blocks);
}

inline void record_stream(const void* address, const c10::Stream& stream) {
  update([&](Order& order) {
    auto* region = order.find(uintptr_t(address));
    const int lane = lane_of(stream);
    if (region && lane != region->pool && !std::ranges::count(region->recorded, lane)) region->recorded.push_back(lane);
  });
}

inline bool touches_data(const c10::OperatorHandle& op) {
  const auto& name = op.schema().name();
  const auto& returns = op.schema().returns();
  if (!returns.empty() && returns[0].alias_info() && !returns[0].alias_info()->isWrite()) return false;  // a view
  if (name == "aten::set_" || name == "aten::is_set_to" || name == "aten::resize_") return false;
  return name == "aten::copy_" || op.hasKernelForDispatchKey(DispatchKey::CPU);
}

inline std::unique_ptr<at::ObserverContext> before_operator(const at::RecordFunction& call) {
  if (!watching()) return nullptr;
  c10::SmallVector<std::pair<size_t, Tensor>, 4> busy;
  bool on_device = false;
  auto look_at = [&](size_t position, const Tensor& tensor) {
    on_device |= on_npu(tensor);
    if (!tensor.is_cpu() || !tensor.has_storage() || tensor.key_set().has(DispatchKey::Python)) return;
    std::lock_guard guard(lock);
    const auto* region = order->find(uintptr_t(tensor.storage().data()));
    if (region && region->pinned && !region->pending.empty()) busy.emplace_back(position, tensor);
  };
  for (size_t i = 0; i < call.inputs().size(); ++i) {
    const auto& input = call.inputs()[i];
    if (input.isTensor() && input.toTensor().defined()) look_at(i, input.toTensor());
    if (!input.isTensorList()) continue;
    for (const auto& each : input.toListRef()) look_at(i, each.toTensor());
  }
  if (on_device || busy.empty() || !call.operator_name()) return nullptr;
  const auto op = c10::Dispatcher::singleton().findSchema(*call.operator_name());
  if (!op || !touches_data(*op)) return nullptr;
  Launch launch;
  for (const auto& [position, tensor] : busy) {
    const auto* alias = op->schema().arguments()[position].alias_info();
    launch.add(tensor, alias && alias->isWrite());
  }
  launch.on_host(op->schema().name().c_str());
  return nullptr;
}

inline const char* interned(const std::string& name) {
  static auto& names = *new std::set<std::string>;
  std::lock_guard guard(lock);
  return names.insert(name).first->c_str();
}

// The next three are for what is written in Python.
inline void note_kernel(std::string op, at::TensorList reads, at::TensorList writes) {
  if (watching()) Launch::of(reads, writes).on_device(current_device, interned(op));
}

inline void note_host_read(std::string op, const Tensor& tensor) {
  if (watching()) Launch::of(tensor, {}).on_host(interned(op));
}

// HCCL keeps a collective's tensors from the allocator, as record_stream does.
inline void note_collective(std::string op, at::TensorList reads, at::TensorList writes, int64_t device, int64_t id) {
  if (!watching()) return;
  const c10::Stream own(c10::Stream::UNSAFE, {NPU, DeviceIndex(device)}, id);
  for (const auto tensors : {reads, writes}) {
    for (const auto& tensor : tensors) record_stream(tensor.storage().data(), own);
  }
  auto launch = Launch::of(reads, writes);
  launch.sign(interned(op));
  update([&](Order& order) {
    order.wait(lane_of(own), order.now(current_lane(device)));
    order.launch(lane_of(own), {launch.accesses.data(), launch.accesses.size()}, /*blocks=*/false);
  });
}

// Also in a fork, where another thread of the parent may have held the lock.
inline void stop() {
  order = nullptr;
}

inline void start(const char* board, const char* log) {
  if (!host_callback) {
    auto callback = at::RecordFunctionCallback(before_operator).needsInputs(true).scopes({at::RecordScope::FUNCTION});
    at::disableCallback(host_callback = at::addGlobalCallback(callback));
    pthread_atfork(nullptr, nullptr, stop);
  }
  order = new Order(board, log);
}

}  // namespace races
}  // namespace sim
