// The aclnn kernels. Most do nothing, and operators.cpp supplies their values. The few here are those that the wheel
// calls outside any operator, those whose result it reads at once, and those that differ from torch's own.
// An aclTensor is a host tensor over the same bytes.
#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/gelu_backward.h>
#include <acl/acl.h>

#include <algorithm>
#include <functional>

#include "logs.h"
#include "plain_dispatch.h"
#include "skipping.h"

using at::Tensor;
using namespace cann;

namespace {

constexpr int kInvalidParameter = 161002;  // ACLNN_ERR_PARAM_INVALID

// An aclOpExecutor. A kernel's first function plans it, and the second runs it.
using Task = std::function<void()>;

at::ScalarType dtype_of(aclDataType type) {
  static const auto& dtypes = *new std::map<aclDataType, at::ScalarType>{
      {ACL_FLOAT, at::kFloat},
      {ACL_FLOAT16, at::kHalf},
      {ACL_BF16, at::kBFloat16},
      {ACL_DOUBLE, at::kDouble},
      {ACL_INT8, at::kChar},
      {ACL_INT16, at::kShort},
      {ACL_INT32, at::kInt},
      {ACL_INT64, at::kLong},
      {ACL_UINT16, at::kUInt16},
      {ACL_UINT32, at::kUInt32},
      {ACL_UINT64, at::kUInt64},
      {ACL_BOOL, at::kBool},
      {ACL_COMPLEX64, at::kComplexFloat},
      {ACL_COMPLEX128, at::kComplexDouble},
      {ACL_FLOAT8_E5M2, at::kFloat8_e5m2},
      {ACL_FLOAT8_E4M3FN, at::kFloat8_e4m3fn},
  };
  return dtypes.count(type) ? dtypes.at(type) : at::kByte;
}

template <class Body>
int with_torch(const Body& body) {
  try {
    PlainDispatch plain;
    return status_of(body);
  } catch (const c10::Error& error) {
    return report({kInvalidParameter, error.what_without_backtrace(), "OP"});
  }
}

int plan_copy(const Tensor& target, const Tensor& source, Task** task) {
  return with_torch([&] {
    const auto expanded = source.expand(target.sizes());
    *task = new Task([=] { target.copy_(expanded.clone()); });  // the two may overlap
  });
}

int run(Task* task) {
  const std::unique_ptr<Task> owned(task);
  return with_torch(*owned);
}

}  // namespace

extern "C" {

Tensor* aclCreateTensor(const int64_t* sizes, uint64_t rank, aclDataType type, const int64_t* strides, int64_t offset,
                        aclFormat, const int64_t*, uint64_t, char* data) {
  const auto dtype = dtype_of(type);
  PlainDispatch plain;
  return new Tensor(at::from_blob(data + offset * c10::elementSize(dtype), {sizes, rank}, {strides, rank}, dtype));
}

int aclDestroyTensor(Tensor* tensor) {
  delete tensor;
  return 0;
}

// A list owns its tensors.
std::vector<Tensor*>* aclCreateTensorList(Tensor* const* tensors, uint64_t count) {
  return new std::vector(tensors, tensors + count);
}

int aclDestroyTensorList(std::vector<Tensor*>* list) {
  if (list) std::for_each(list->begin(), list->end(), aclDestroyTensor);
  delete list;
  return 0;
}

int aclGetViewShape(const Tensor* tensor, int64_t** sizes, uint64_t* rank) {
  *rank = tensor->dim();
  *sizes = new int64_t[*rank];
  std::copy_n(tensor->sizes().begin(), *rank, *sizes);
  return 0;
}

int aclnnInplaceCopyGetWorkspaceSize(Tensor* target, Tensor* source, uint64_t*, Task** task) {
  return plan_copy(*target, *source, task);
}

int aclnnCastGetWorkspaceSize(Tensor* source, aclDataType, Tensor* target, uint64_t*, Task** task) {
  return plan_copy(*target, *source, task);
}

// Outside an operator, all_gather calls it to pad the end of its input with zeros.
int aclnnConstantPadNdGetWorkspaceSize(Tensor* source, void*, void*, Tensor* target, uint64_t*, Task** task) {
  if (hosted_operators > 0) {
    *task = new Task([] {});
    return fake_cann_skips("aclnnConstantPadNd");
  }
  *task = new Task([from = *source, to = *target] { to.zero_().narrow(-1, 0, from.size(-1)).copy_(from); });
  return 0;
}

// The wheel calls it for a boolean index, and then reads the shape of its output.
int aclnnNonzeroV2GetWorkspaceSize(Tensor* source, Tensor* target, uint64_t*, Task** task) {
  *task = new Task([=] {
    const auto indices = source->nonzero().t();
    *target = target->view(-1).narrow(0, 0, indices.numel()).view(indices.sizes()).copy_(indices);
  });
  return 0;
}

// These take no `approximate`, and are the tanh formula: activation/gelu in https://github.com/hicann/ops-nn. So the
// result shows which kernel the wheel has chosen.
int aclnnGeluGetWorkspaceSize(Tensor* source, Tensor* target, uint64_t*, Task** task) {
  *task = new Task([from = *source, to = *target] { to.copy_(at::gelu(from, "tanh")); });
  return 0;
}

int aclnnGeluBackwardGetWorkspaceSize(Tensor* gradient, Tensor* source, Tensor* target, uint64_t*, Task** task) {
  *task = new Task(
      [upstream = *gradient, from = *source, to = *target] { to.copy_(at::gelu_backward(upstream, from, "tanh")); });
  return 0;
}

// Each kernel's second function.
#define RUNS_ITS_TASK(kernel)                            \
  int kernel(void*, uint64_t, Task* task, aclrtStream) { \
    return run(task);                                    \
  }
RUNS_ITS_TASK(aclnnInplaceCopy)
RUNS_ITS_TASK(aclnnCast)
RUNS_ITS_TASK(aclnnConstantPadNd)
RUNS_ITS_TASK(aclnnNonzeroV2)
RUNS_ITS_TASK(aclnnGelu)
RUNS_ITS_TASK(aclnnGeluBackward)

}  // extern "C"
