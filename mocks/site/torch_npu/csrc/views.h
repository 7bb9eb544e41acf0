// The same bytes seen as a CPU tensor or as a device tensor, without a copy.
#pragma once

#include "memory.h"

namespace sim {

inline Tensor laid_over(c10::Storage storage, DispatchKey key, const Tensor& like) {
  auto tensor = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), c10::DispatchKeySet(key), like.dtype());
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(like.sizes(), like.strides(), like.storage_offset());
  if (like.is_conj()) tensor._set_conj(true);
  if (like.is_neg()) tensor._set_neg(true);
  return tensor;
}

inline c10::Storage host_storage(const c10::Storage& storage) {
  if (auto* block = storage.data_ptr().cast_context<Block>(Block::release)) return block->host;
  // A slice of a storage, or DLPack's: not ours, so borrow its bytes and keep it alive.
  auto release = [](void* owner) { delete static_cast<c10::Storage*>(owner); };
  c10::DataPtr bytes(storage.mutable_data(), new c10::Storage(storage), release, c10::kCPU);
  return {c10::Storage::use_byte_size_t(), storage.nbytes(), std::move(bytes)};
}

inline Tensor to_host(const Tensor& tensor) {
  if (!on_npu(tensor)) return tensor;
  // FSDP frees storage under live tensors. Raise where the CPU kernel would crash.
  TORCH_CHECK(tensor.numel() == 0 || tensor.storage().nbytes() > 0, "npu tensor used after its storage was freed");
  return laid_over(host_storage(tensor.storage()), DispatchKey::CPU, tensor);
}

// Memory that another process exported is not `charged` to this one.
inline Tensor to_device(const Tensor& host, int64_t device, bool charged) {
  const auto index = resolve(device);
  const size_t bytes = host.storage().nbytes();
  if (charged) check_room(index, bytes);
  auto data = label(host.storage(), index, charged ? bytes : 0);
  c10::Storage storage(c10::Storage::use_byte_size_t(), bytes, std::move(data), &device_memory, true);
  return laid_over(std::move(storage), DispatchKey::PrivateUse1, host);
}

// Every view of `storage` follows it to the bytes of `host`.
inline void rebind(const c10::Storage& storage, const c10::Storage& host) {
  storage.set_data_ptr_noswap(label(host, storage.device().index(), host.nbytes()));
  storage.set_nbytes(host.nbytes());
}

}  // namespace sim
