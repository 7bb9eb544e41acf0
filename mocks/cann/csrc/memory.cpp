// Device memory and IPC. Each allocation is an anonymous memory file, which another process opens through /proc.
#include <acl/acl.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <mutex>

#include "devices.h"
#include "node.h"

namespace cann {
namespace {

constexpr int kNobody = -1;
constexpr int kReserved = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

struct Memory {
  int file;
  size_t size;
  int charged_to;  // a logical id; nobody pays for pinned memory, or for another process's
  bool on_host = false;
};

struct Ledger {
  std::recursive_mutex lock;
  std::map<const char*, Memory> mapped;        // by address
  std::multimap<std::string, void*> imported;  // addresses, by key
  std::map<int, int64_t> used;                 // bytes, by logical id
};
Ledger& ledger = *new Ledger;

template <class Body>
int with_ledger(const Body& body, const char* caller = __builtin_FUNCTION()) {
  const auto locked = [&] {
    std::lock_guard guard(ledger.lock);
    body();
  };
  return on_device(locked, caller);
}

Failure host_failure(const std::string& call) {
  return gap(call + " failing on the host (" + std::strerror(errno) + ")");
}

// Each process is counted alone.
int64_t free_bytes(int device) {
  const auto& chip = node().chips[device];
  return ((chip.total_mb - chip.used_mb) << 20) - ledger.used[device];
}

Memory create(size_t size, int device) {
  if (device != kNobody && size > size_t(free_bytes(device))) {
    throw Failure{ACL_ERROR_RT_MEMORY_ALLOCATION, "the device has no room for " + std::to_string(size) + " bytes"};
  }
  const int file = memfd_create("npu", MFD_CLOEXEC);
  if (file < 0 || ftruncate(file, size) != 0) throw host_failure("memfd_create");
  ledger.used[device] += size;
  return {file, size, device};
}

void destroy(const Memory& memory) {
  ledger.used[memory.charged_to] -= memory.size;
  close(memory.file);
}

void* map(const Memory& memory, void* fixed_address = nullptr) {
  const int flags = fixed_address ? MAP_SHARED | MAP_FIXED : MAP_SHARED;
  void* address = mmap(fixed_address, memory.size, PROT_READ | PROT_WRITE, flags, memory.file, 0);
  if (address == MAP_FAILED) throw host_failure("mmap");
  ledger.mapped.insert_or_assign(static_cast<char*>(address), memory);
  return address;
}

Memory take_mapping(void* address) {
  const auto entry = ledger.mapped.extract(static_cast<char*>(address));
  if (!entry) throw Failure{ACL_ERROR_RT_PARAM_INVALID, "no allocation starts at this address"};
  return entry.mapped();
}

void free_mapping(void* address) {
  const auto memory = take_mapping(address);
  munmap(address, memory.size);
  destroy(memory);
}

const Memory* memory_holding(const void* address) {
  auto entry = ledger.mapped.upper_bound(static_cast<const char*>(address));
  if (entry == ledger.mapped.begin()) return nullptr;
  --entry;
  return address < entry->first + entry->second.size ? &entry->second : nullptr;
}

void require_mapped(const void* address) {
  std::lock_guard guard(ledger.lock);
  if (!memory_holding(address)) throw Failure{ACL_ERROR_RT_PARAM_INVALID, "this address is not device memory"};
}

void copy(void* to, size_t room, const void* from, size_t size, aclrtMemcpyKind kind) {
  if (size == 0) return;
  if (size > room) throw Failure{ACL_ERROR_RT_PARAM_INVALID, "the copy is larger than its target"};
  if (kind == ACL_MEMCPY_HOST_TO_DEVICE || kind == ACL_MEMCPY_DEVICE_TO_DEVICE) require_mapped(to);
  if (kind == ACL_MEMCPY_DEVICE_TO_HOST || kind == ACL_MEMCPY_DEVICE_TO_DEVICE) require_mapped(from);
  std::memmove(to, from, size);
}

void require_ipc() {
  if (!node().has_ipc) throw Failure{ACL_ERROR_RT_FEATURE_NOT_SUPPORT, "this driver has no IPC"};
}

// The pid, and the file's descriptor there.
uint64_t handle_of(const Memory& memory) {
  require_ipc();
  return uint64_t(getpid()) << 32 | memory.file;
}

Memory open_handle(uint64_t handle) {
  require_ipc();
  const auto path = "/proc/" + std::to_string(handle >> 32) + "/fd/" + std::to_string(uint32_t(handle));
  const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
  struct stat status;
  if (fstat(file, &status) != 0) throw Failure{ACL_ERROR_RT_PARAM_INVALID, "the exporter has freed this memory"};
  return {file, size_t(status.st_size), kNobody};
}

}  // namespace
}  // namespace cann

using namespace cann;

extern "C" {

aclError aclrtGetMemInfo(aclrtMemAttr, size_t* free, size_t* total) {
  return with_ledger([&] {
    *free = free_bytes(current_device());
    *total = node().chips[current_device()].total_mb << 20;
  });
}

aclError aclrtMalloc(void** address, size_t size, aclrtMemMallocPolicy) {
  return with_ledger([&] { *address = map(create(size, current_device())); });
}

aclError aclrtMallocAlign32(void** address, size_t size, aclrtMemMallocPolicy policy) {
  return aclrtMalloc(address, size, policy);
}

aclError aclrtMallocHost(void** address, size_t size) {
  return with_ledger([&] {
    auto memory = create(std::max<size_t>(size, 1), kNobody);
    memory.on_host = true;
    *address = map(memory);
  });
}

aclError aclrtMallocHostWithCfg(void** address, uint64_t size, aclrtMallocConfig*) {
  return aclrtMallocHost(address, size);
}

aclError aclrtFree(void* address) {
  return with_ledger([&] { free_mapping(address); });
}

aclError aclrtFreeHost(void* address) {
  return aclrtFree(address);
}

aclError aclrtPointerGetAttributes(const void* address, aclrtPtrAttributes* attributes) {
  return in_runtime([&] {
    std::lock_guard guard(ledger.lock);
    attributes->location.type = ACL_MEM_LOCATION_TYPE_UNREGISTERED;
    if (const auto* memory = memory_holding(address)) {
      attributes->location.type = memory->on_host ? ACL_MEM_LOCATION_TYPE_HOST : ACL_MEM_LOCATION_TYPE_DEVICE;
    }
  });
}

// Copies. One that is asynchronous also finishes at once.

aclError aclrtMemcpy(void* to, size_t room, const void* from, size_t size, aclrtMemcpyKind kind) {
  return on_device([&] { copy(to, room, from, size, kind); });
}

aclError aclrtMemcpyAsync(void* to, size_t room, const void* from, size_t size, aclrtMemcpyKind kind, aclrtStream) {
  return aclrtMemcpy(to, room, from, size, kind);
}

aclError aclrtMemcpyAsyncWithCondition(void* to, size_t room, const void* from, size_t size, aclrtMemcpyKind kind,
                                       aclrtStream) {
  return aclrtMemcpy(to, room, from, size, kind);
}

aclError aclrtMemset(void* address, size_t, int32_t value, size_t size) {
  return on_device([&] { std::memset(address, value, size); });
}

aclError aclrtMemsetAsync(void* address, size_t room, int32_t value, size_t size, aclrtStream) {
  return aclrtMemset(address, room, value, size);
}

// Expandable segments: addresses and memory are taken separately.

aclError aclrtReserveMemAddress(void** address, size_t size, size_t, void*, uint64_t) {
  return in_runtime([&] {
    *address = mmap(nullptr, size, PROT_NONE, kReserved, -1, 0);
    if (*address == MAP_FAILED) throw host_failure("mmap");
  });
}

aclError aclrtMallocPhysical(aclrtDrvMemHandle* handle, size_t size, const aclrtPhysicalMemProp*, uint64_t) {
  return with_ledger([&] { *handle = new Memory(create(size, current_device())); });
}

aclError aclrtFreePhysical(aclrtDrvMemHandle handle) {
  return with_ledger([&] {
    destroy(*static_cast<Memory*>(handle));
    delete static_cast<Memory*>(handle);
  });
}

aclError aclrtMapMem(void* address, size_t, size_t, aclrtDrvMemHandle handle, uint64_t) {
  return with_ledger([&] { map(*static_cast<Memory*>(handle), address); });
}

aclError aclrtUnmapMem(void* address) {
  return with_ledger([&] { mmap(address, take_mapping(address).size, PROT_NONE, kReserved | MAP_FIXED, -1, 0); });
}

// IPC: by a handle for expandable segments, and by a key for the others.

aclError aclrtMemExportToShareableHandle(aclrtDrvMemHandle handle, aclrtMemHandleType, uint64_t, uint64_t* shared) {
  return on_device([&] { *shared = handle_of(*static_cast<Memory*>(handle)); });
}

aclError aclrtMemImportFromShareableHandle(uint64_t shared, int32_t, aclrtDrvMemHandle* handle) {
  return on_device([&] { *handle = new Memory(open_handle(shared)); });
}

// The wheel remembers what it has opened by its key, so a descriptor that is used again needs another key.
aclError aclrtIpcMemGetExportKey(void* address, size_t, char* key, size_t length, uint64_t) {
  return with_ledger([&] {
    require_mapped(address);
    const auto& memory = *memory_holding(address);
    struct stat status;
    fstat(memory.file, &status);
    std::snprintf(key, length, "%lu %lu", handle_of(memory), status.st_ino);
  });
}

aclError aclrtIpcMemImportByKey(void** address, const char* key, uint64_t) {
  return with_ledger([&] {
    *address = map(open_handle(std::strtoull(key, nullptr, 10)));
    ledger.imported.emplace(key, *address);
  });
}

// The exporter calls this too.
aclError aclrtIpcMemClose(const char* key) {
  return with_ledger([&] {
    if (const auto entry = ledger.imported.extract(key)) free_mapping(entry.mapped());
  });
}

}  // extern "C"
