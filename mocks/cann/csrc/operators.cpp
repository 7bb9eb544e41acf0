// Values for the wheel's operators. Each still runs: it checks its arguments, and chooses and allocates its outputs.
// Its kernels do nothing, and the outputs are then filled from the CPU's kernel, or from a formula.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/library.h>
#include <torch_npu/csrc/aten/NPUGeneratorImpl.h>

#include <set>

#include "logs.h"
#include "plain_dispatch.h"
#include "skipping.h"

namespace cann {
namespace {

using at::Tensor;
using c10::DispatchKey;
using c10::IValue;
using c10::OperatorHandle;
using torch::jit::Stack;

// The wheel does these alone, with the runtime's memory and the kernels of kernels.cpp.
const std::set<std::string> kLeftToTheWheel{
    "aten::empty",
    "aten::empty_like",
    "aten::empty_strided",
    "aten::new_empty_strided",
    "aten::resize_",
    "aten::resize_as_",
    "aten::_copy_from",
    "aten::_copy_from_and_resize",
    "aten::set_",
    "aten::copy_",
    "aten::_to_copy",
    "aten::clone",
    "aten::is_pinned",
    "aten::_pin_memory",
    "aten::_local_scalar_dense",
    "aten::record_stream",
    "aten::is_set_to",
    "aten::_lazy_clone",
    "aten::_has_compatible_shallow_copy_type",
};

void drain_task_queue() {
  const c10::impl::VirtualGuardImpl npu(c10::kPrivateUse1);
  npu.synchronizeStream(npu.getStream(npu.getDevice()));
}

Tensor host_view(const Tensor& tensor) {
  if (tensor.numel() == 0) return at::from_blob(nullptr, tensor.sizes(), tensor.strides(), tensor.dtype());
  TORCH_CHECK(tensor.storage().data(), "npu tensor used after its storage was freed");
  return at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(), tensor.dtype());
}

// An argument that the operator writes is copied, so that the wheel still finds it unchanged.
IValue for_host(const IValue& argument, bool written) {
  if (argument.isDevice()) return c10::Device(c10::kCPU);
  if (argument.isGenerator()) return {};
  if (argument.isTensor() && argument.toTensor().defined() && argument.toTensor().is_privateuseone()) {
    const auto view = host_view(argument.toTensor());
    return written ? view.clone() : view;
  }
  if (!argument.isList()) return argument;
  auto list = argument.toList().copy();
  for (size_t i = 0; i < list.size(); ++i) list.set(i, for_host(list.get(i), written));
  return list;
}

// While it lives, the host draws from the state of the device's generator, which the wheel then advances.
class LentSeed {
 public:
  explicit LentSeed(const Stack& arguments) {
    at::Generator device = at_npu::detail::getDefaultNPUGenerator();
    for (const auto& argument : arguments) {
      if (argument.isGenerator()) device = argument.toGenerator();
    }
    host.set_current_seed(device.current_seed() * 1000003 + device.get_offset());
  }
  ~LentSeed() { host.set_state(state); }

 private:
  at::Generator host = at::detail::getDefaultCPUGenerator();
  const Tensor state = host.get_state();
};

// While it lives, the wheel's own operator is running.
struct InWheel {
  InWheel() {
    ++depth;
    ++hosted_operators;
  }
  ~InWheel() {
    --depth;
    --hosted_operators;
  }
  // Above 0, the caller is the wheel, and may pass values that no kernel has computed.
  static inline thread_local int depth = 0;
};

struct HostResult {
  Stack arguments;
  Stack outputs;
  std::exception_ptr error;
};

[[noreturn]] void raise_gap(const std::string& what) {
  const auto failure = gap(what.substr(0, what.find('\n')));
  TORCH_CHECK_NOT_IMPLEMENTED(false, "fake CANN: ", failure.reason);
}

class HostedOperator final : public c10::OperatorKernel {
 public:
  HostedOperator(c10::SafeKernelFunction wheel, std::optional<OperatorHandle> formula)
      : wheel(std::move(wheel)), formula(std::move(formula)) {}

  void operator()(const OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
    const size_t first = stack->size() - op.schema().arguments().size();
    Stack arguments(stack->begin() + first, stack->end());
    drain_task_queue();
    const auto host = compute(op, arguments);
    if (!run_wheel(op, keys, stack)) return;  // it made the result of other operators, so its values stand
    if (host.error) return fail(op, host.error);
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (is_written(op, i)) fill(op, arguments[i], host.arguments[i]);
    }
    for (size_t i = 0; i < host.outputs.size(); ++i) {
      if (!op.schema().returns()[i].alias_info()) fill(op, (*stack)[first + i], host.outputs[i]);
    }
  }

 private:
  static bool is_written(const OperatorHandle& op, size_t index) {
    return op.schema().is_mutable({c10::SchemaArgType::input, index});
  }

  static bool is_random(const OperatorHandle& op) {
    return op.hasTag(at::Tag::nondeterministic_seeded) || op.schema().name().find("dropout") != std::string::npos;
  }

  // An error waits, because the wheel's own refusal comes first.
  HostResult compute(const OperatorHandle& op, const Stack& arguments) const {
    HostResult host;
    try {
      PlainDispatch plain;
      std::optional<LentSeed> lent;
      if (is_random(op)) lent.emplace(arguments);
      for (size_t i = 0; i < arguments.size(); ++i) host.arguments.push_back(for_host(arguments[i], is_written(op, i)));
      host.outputs = host.arguments;
      if (formula) {
        formula->callBoxed(host.outputs);
      } else {
        op.redispatchBoxed(c10::DispatchKeySet(DispatchKey::CPU), &host.outputs);
      }
    } catch (const std::exception&) {
      host.error = std::current_exception();
    }
    return host;
  }

  // Whether it called a kernel that did nothing. The operator that called this one does not count those.
  bool run_wheel(const OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) const {
    const int before = skipped_kernels;
    const InWheel running;
    wheel.callBoxed(op, keys, stack);
    drain_task_queue();
    return skipped_kernels.exchange(before) != before;
  }

  // A wrong argument stays the caller's fault. An operator or dtype that the CPU lacks is a gap.
  static void fail(const OperatorHandle& op, std::exception_ptr error) {
    if (InWheel::depth > 0) {
      ++skipped_kernels;  // the host supplies the outer operator's values instead
      return;
    }
    try {
      std::rethrow_exception(error);
    } catch (const c10::NotImplementedError& lacking) {
      raise_gap(c10::str(op.operator_name(), ": ", lacking.what_without_backtrace()));
    } catch (const std::exception& other) {
      if (!std::string(other.what()).starts_with("NotImplementedError")) throw;  // as a formula's error begins
      raise_gap(c10::str(op.operator_name(), ": ", other.what()));
    }
  }

  void fill(const OperatorHandle& op, IValue& device, const IValue& host) const {
    if (device.isList() && host.isList()) {
      for (size_t i = 0; i < std::min(device.toList().size(), host.toList().size()); ++i) {
        IValue element = device.toList().get(i);
        fill(op, element, host.toList().get(i));
      }
    } else if (device.isTensor()) {
      if (host.isTensor()) fill_tensor(op, device.toTensor(), host.toTensor());
    } else if (!formula) {
      device = host;
    }
  }

  // A formula gives None, or an empty tensor, for an output that nobody reads.
  static void fill_tensor(const OperatorHandle& op, const Tensor& device, const Tensor& host) {
    if (!device.defined() || !host.defined()) return;
    if (op.hasTag(at::Tag::dynamic_output_shape) && device.sizes() != host.sizes()) {
      device.resize_(host.sizes());
      drain_task_queue();
    }
    if (device.numel() == host.numel()) {
      PlainDispatch plain;
      host_view(device).copy_(host.detach().reshape(device.sizes()));
    } else if (device.numel() > 0 && host.numel() > 0) {
      const auto shapes = c10::str(" with an output of ", device.sizes(), ", where the host has ", host.sizes());
      raise_gap(c10::str(op.operator_name(), shapes));
    }
  }

  const c10::SafeKernelFunction wheel;
  const std::optional<OperatorHandle> formula;
};

bool is_view(const OperatorHandle& op) {
  const auto& returns = op.schema().returns();
  const bool aliases = !returns.empty() && returns[0].alias_info() && !returns[0].alias_info()->isWrite();
  return aliases || op.hasTag(at::Tag::inplace_view);
}

void host_operator(const OperatorHandle& op) {
  const auto& name = op.operator_name();
  const auto short_name = name.name.substr(name.name.find("::"));
  const auto formula = c10::Dispatcher::singleton().findSchema({"fake_cann" + short_name, name.overload_name});
  if (!formula && (name.getNamespace() != "aten" || kLeftToTheWheel.count(name.name))) return;
  // The wheel's one_hot never descends below autograd.
  const auto key = name.name == "aten::one_hot" ? DispatchKey::AutogradPrivateUse1 : DispatchKey::PrivateUse1;
  auto kernel = std::make_unique<HostedOperator>(op.getComputedKernelForDispatchKey(key), formula);
  // Never freed: a Library takes its registrations with it.
  auto* library = new torch::Library(torch::Library::IMPL, std::string(*name.getNamespace()), key, __FILE__, __LINE__);
  library->impl(c10::toString(name).c_str(), torch::CppFunction::makeFromBoxedFunctor(std::move(kernel)));
}

struct Silence final : c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

}  // namespace
}  // namespace cann

// fake_cann_operators.py calls this, once it has defined the formulas.
extern "C" void fake_cann_host_operators() {
  cann::Silence silence;  // "Overriding a previously registered kernel"
  const c10::WarningUtils::WarningHandlerGuard guard(&silence);
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const auto& name : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(name);
    if (op && op->hasKernelForDispatchKey(c10::DispatchKey::PrivateUse1) && !cann::is_view(*op))
      cann::host_operator(*op);
  }
}
