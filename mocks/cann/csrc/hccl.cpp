// HCCL's collectives, each made of sends and receives. A call returns when this rank's part is done.
// So a collective holds up all later work of its device, on every stream.
#include <acl/acl.h>
#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include <functional>
#include <memory>
#include <random>
#include <set>
#include <utility>

#include "communicator.h"
#include "devices.h"

namespace cann {
namespace {

size_t width_of(HcclDataType type) {
  switch (type) {
    case HCCL_DATA_TYPE_INT16:
    case HCCL_DATA_TYPE_UINT16:
    case HCCL_DATA_TYPE_FP16:
    case HCCL_DATA_TYPE_BFP16:
      return 2;
    case HCCL_DATA_TYPE_INT32:
    case HCCL_DATA_TYPE_UINT32:
    case HCCL_DATA_TYPE_FP32:
      return 4;
    case HCCL_DATA_TYPE_INT64:
    case HCCL_DATA_TYPE_UINT64:
    case HCCL_DATA_TYPE_FP64:
      return 8;
    case HCCL_DATA_TYPE_INT128:
      return 16;
    default:
      return 1;
  }
}

struct Span {
  char* data;
  size_t bytes;
};

Span span(const void* buffer, uint64_t start, uint64_t count, HcclDataType type) {
  return {static_cast<char*>(const_cast<void*>(buffer)) + start * width_of(type), count * width_of(type)};
}

// Which part of a buffer belongs to each rank.
using Parts = std::function<Span(uint32_t)>;

Parts whole(const void* buffer, uint64_t count, HcclDataType type) {
  return [=](uint32_t) { return span(buffer, 0, count, type); };
}

Parts equal_parts(const void* buffer, uint64_t count, HcclDataType type) {
  return [=](uint32_t rank) { return span(buffer, rank * count, count, type); };
}

Parts listed_parts(const void* buffer, const void* counts, const void* starts, HcclDataType type) {
  return [=](uint32_t rank) {
    return span(buffer, static_cast<const uint64_t*>(starts)[rank], static_cast<const uint64_t*>(counts)[rank], type);
  };
}

void send(Communicator& group, uint32_t to, Span part) {
  group.send(to, part.data, part.bytes);
}

void receive(Communicator& group, uint32_t from, Span part) {
  group.receive(from, part.data, part.bytes);
}

void send_to_all(Communicator& group, const Parts& parts) {
  for (uint32_t to = 0; to < group.size; ++to) send(group, to, parts(to));
}

void receive_from_all(Communicator& group, const Parts& parts) {
  for (uint32_t from = 0; from < group.size; ++from) receive(group, from, parts(from));
}

template <class T>
T combined(T a, T b, HcclReduceOp op) {
  switch (op) {
    case HCCL_REDUCE_SUM:
      return a + b;
    case HCCL_REDUCE_PROD:
      return a * b;
    case HCCL_REDUCE_MAX:
      return a < b ? b : a;
    case HCCL_REDUCE_MIN:
      return b < a ? b : a;
    default:
      throw gap("HCCL's reduction " + std::to_string(op));
  }
}

template <class T>
void reduce_as(Communicator& group, Span result, HcclReduceOp op) {
  auto* total = reinterpret_cast<T*>(result.data);
  std::vector<T> part(result.bytes / sizeof(T));
  receive(group, 0, result);
  for (uint32_t from = 1; from < group.size; ++from) {
    group.receive(from, part.data(), result.bytes);
    for (size_t i = 0; i < part.size(); ++i) total[i] = combined(total[i], part[i], op);
  }
}

// The function that receives a part from every rank, and reduces them. Every rank asks for it before it sends, so
// that a refusal leaves no message behind.
auto reducer_for(HcclDataType type) {
  switch (type) {
    case HCCL_DATA_TYPE_INT8:
      return reduce_as<int8_t>;
    case HCCL_DATA_TYPE_INT16:
      return reduce_as<int16_t>;
    case HCCL_DATA_TYPE_INT32:
      return reduce_as<int32_t>;
    case HCCL_DATA_TYPE_INT64:
      return reduce_as<int64_t>;
    case HCCL_DATA_TYPE_FP16:
      return reduce_as<c10::Half>;
    case HCCL_DATA_TYPE_BFP16:
      return reduce_as<c10::BFloat16>;
    case HCCL_DATA_TYPE_FP32:
      return reduce_as<float>;
    case HCCL_DATA_TYPE_FP64:
      return reduce_as<double>;
    default:
      throw Failure{HCCL_E_NOT_SUPPORT, "HCCL does not reduce data type " + std::to_string(type), "HCCL"};
  }
}

void require_distinct_devices(Communicator& group) {
  const int own = current_device();
  std::vector<int> devices(group.size);
  send_to_all(group, whole(&own, 1, HCCL_DATA_TYPE_INT32));
  receive_from_all(group, equal_parts(devices.data(), 1, HCCL_DATA_TYPE_INT32));
  if (std::set(devices.begin(), devices.end()).size() < group.size) {
    throw Failure{HCCL_E_PARA, "two ranks of one group are on one device", "HCCL"};
  }
}

template <class Body>
HcclResult in_group(HcclComm comm, const Body& body) {
  return HcclResult(status_of([&] { body(*static_cast<Communicator*>(comm)); }));
}

// Between HcclGroupStart and HcclGroupEnd, receives wait until every send is out.
int open_batches = 0;
auto& postponed = *new std::vector<std::function<void()>>;

}  // namespace
}  // namespace cann

using namespace cann;

HcclResult HcclGetRootInfo(HcclRootInfo* root) {
  return HcclResult(on_device([&] {
    std::random_device random;
    std::snprintf(root->internal, sizeof root->internal, "fake-hccl-%08x%08x", random(), random());
  }));
}

HcclResult HcclCommInitRootInfo(uint32_t size, const HcclRootInfo* root, uint32_t rank, HcclComm* comm) {
  return HcclResult(on_device([&] {
    auto group = std::make_unique<Communicator>(root->internal, rank, size);
    require_distinct_devices(*group);
    *comm = group.release();
  }));
}

HcclResult HcclCommInitRootInfoConfig(uint32_t size, const HcclRootInfo* root, uint32_t rank, const HcclCommConfig*,
                                      HcclComm* comm) {
  return HcclCommInitRootInfo(size, root, rank, comm);
}

uint32_t HcclGetCommConfigCapability() {
  return HCCL_COMM_CONFIG_RESERVED;
}

HcclResult HcclCommDestroy(HcclComm comm) {
  delete static_cast<Communicator*>(comm);
  return HCCL_SUCCESS;
}

HcclResult HcclGetCommAsyncError(HcclComm, HcclResult* error) {
  *error = HCCL_SUCCESS;
  return HCCL_SUCCESS;
}

// For vllm-ascend, which calls HCCL by itself.
const char* HcclGetErrorString(HcclResult) {
  return aclGetRecentErrMsg();
}

HcclResult HcclGetCommName(HcclComm comm, char* name) {
  return in_group(comm, [&](Communicator& group) { std::strcpy(name, group.name.c_str()); });
}

// Between two ranks.

HcclResult HcclSend(void* data, uint64_t count, HcclDataType type, uint32_t to, HcclComm comm, aclrtStream) {
  return in_group(comm, [&](Communicator& group) { send(group, to, span(data, 0, count, type)); });
}

HcclResult HcclRecv(void* data, uint64_t count, HcclDataType type, uint32_t from, HcclComm comm, aclrtStream) {
  return in_group(comm, [&](Communicator& group) {
    const auto target = span(data, 0, count, type);
    if (open_batches > 0) {
      postponed.push_back([&group, from, target] { receive(group, from, target); });
    } else {
      receive(group, from, target);
    }
  });
}

HcclResult HcclGroupStart() {
  ++open_batches;
  return HCCL_SUCCESS;
}

HcclResult HcclGroupEnd() {
  if (--open_batches > 0) return HCCL_SUCCESS;
  return HcclResult(status_of([] {
    for (const auto& receiving : std::exchange(postponed, {})) receiving();
  }));
}

HcclResult HcclBatchSendRecv(HcclSendRecvItem* items, uint32_t count, HcclComm comm, aclrtStream) {
  return in_group(comm, [&](Communicator& group) {
    for (auto* item = items; item < items + count; ++item) {
      if (item->sendRecvType == HCCL_SEND)
        send(group, item->remoteRank, span(item->buf, 0, item->count, item->dataType));
    }
    for (auto* item = items; item < items + count; ++item) {
      if (item->sendRecvType != HCCL_RECV) continue;
      receive(group, item->remoteRank, span(item->buf, 0, item->count, item->dataType));
    }
  });
}

// Moving data.

HcclResult HcclBroadcast(void* data, uint64_t count, HcclDataType type, uint32_t root, HcclComm comm, aclrtStream) {
  return in_group(comm, [&](Communicator& group) {
    if (group.rank == root) send_to_all(group, whole(data, count, type));
    receive(group, root, span(data, 0, count, type));
  });
}

HcclResult HcclScatter(void* in, void* out, uint64_t count, HcclDataType type, uint32_t root, HcclComm comm,
                       aclrtStream) {
  return in_group(comm, [&](Communicator& group) {
    if (group.rank == root) send_to_all(group, equal_parts(in, count, type));
    receive(group, root, span(out, 0, count, type));
  });
}

HcclResult HcclAllGather(void* in, void* out, uint64_t count, HcclDataType type, HcclComm comm, aclrtStream) {
  return in_group(comm, [&](Communicator& group) {
    send_to_all(group, whole(in, count, type));
    receive_from_all(group, equal_parts(out, count, type));
  });
}

HcclResult HcclAllGatherV(void* in, uint64_t count, void* out, const void* counts, const void* starts,
                          HcclDataType type, HcclComm comm, aclrtStream) {
  return in_group(comm, [&](Communicator& group) {
    send_to_all(group, whole(in, count, type));
    receive_from_all(group, listed_parts(out, counts, starts, type));
  });
}

HcclResult HcclAlltoAll(const void* in, uint64_t in_count, HcclDataType in_type, const void* out, uint64_t out_count,
                        HcclDataType out_type, HcclComm comm, aclrtStream) {
  return in_group(comm, [&](Communicator& group) {
    send_to_all(group, equal_parts(in, in_count, in_type));
    receive_from_all(group, equal_parts(out, out_count, out_type));
  });
}

HcclResult HcclAlltoAllV(const void* in, const void* in_counts, const void* in_starts, HcclDataType in_type,
                         const void* out, const void* out_counts, const void* out_starts, HcclDataType out_type,
                         HcclComm comm, aclrtStream) {
  return in_group(comm, [&](Communicator& group) {
    send_to_all(group, listed_parts(in, in_counts, in_starts, in_type));
    receive_from_all(group, listed_parts(out, out_counts, out_starts, out_type));
  });
}

// Reductions, in the order of the ranks.

HcclResult HcclAllReduce(void* in, void* out, uint64_t count, HcclDataType type, HcclReduceOp op, HcclComm comm,
                         aclrtStream) {
  return in_group(comm, [&](Communicator& group) {
    const auto reduce = reducer_for(type);
    send_to_all(group, whole(in, count, type));
    reduce(group, span(out, 0, count, type), op);
  });
}

HcclResult HcclReduce(void* in, void* out, uint64_t count, HcclDataType type, HcclReduceOp op, uint32_t root,
                      HcclComm comm, aclrtStream) {
  return in_group(comm, [&](Communicator& group) {
    const auto reduce = reducer_for(type);
    send(group, root, span(in, 0, count, type));
    if (group.rank == root) reduce(group, span(out, 0, count, type), op);
  });
}

HcclResult HcclReduceScatter(void* in, void* out, uint64_t count, HcclDataType type, HcclReduceOp op, HcclComm comm,
                             aclrtStream) {
  return in_group(comm, [&](Communicator& group) {
    const auto reduce = reducer_for(type);
    send_to_all(group, equal_parts(in, count, type));
    reduce(group, span(out, 0, count, type), op);
  });
}

HcclResult HcclReduceScatterV(void* in, const void* counts, const void* starts, void* out, uint64_t count,
                              HcclDataType type, HcclReduceOp op, HcclComm comm, aclrtStream) {
  return in_group(comm, [&](Communicator& group) {
    const auto reduce = reducer_for(type);
    send_to_all(group, listed_parts(in, counts, starts, type));
    reduce(group, span(out, 0, count, type), op);
  });
}
