// Streams and events. Work is done as it is submitted, so a stream is only a number, and an event only a time.
#include <acl/acl.h>

#include <atomic>
#include <chrono>

#include "devices.h"

using namespace cann;

namespace {

using Clock = std::chrono::steady_clock;
using Event = Clock::time_point;

std::atomic<uintptr_t> last_stream{0};

Event& time_of(aclrtEvent event) {
  return *static_cast<Event*>(event);
}

}  // namespace

extern "C" {

aclError aclrtCreateStream(aclrtStream* stream) {
  return on_device([&] { *stream = reinterpret_cast<aclrtStream>(++last_stream); });
}

aclError aclrtCreateStreamWithConfig(aclrtStream* stream, uint32_t, uint32_t) {
  return aclrtCreateStream(stream);
}

aclError aclrtStreamGetId(aclrtStream stream, int32_t* id) {
  return in_runtime([&] { *id = reinterpret_cast<uintptr_t>(stream); });
}

aclError aclrtStreamQuery(aclrtStream, aclrtStreamStatus* status) {
  return in_runtime([&] { *status = ACL_STREAM_STATUS_COMPLETE; });
}

aclError aclmdlRICaptureGetInfo(aclrtStream, aclmdlRICaptureStatus* status, aclmdlRI*) {
  return in_runtime([&] { *status = ACL_MODEL_RI_CAPTURE_STATUS_NONE; });
}

aclError aclrtCreateEventWithFlag(aclrtEvent* event, uint32_t) {
  return on_device([&] { *event = new Event; });
}

aclError aclrtCreateEventExWithFlag(aclrtEvent* event, uint32_t flag) {
  return aclrtCreateEventWithFlag(event, flag);
}

aclError aclrtIpcOpenEventHandle(aclrtIpcEventHandle, aclrtEvent* event) {
  return aclrtCreateEventWithFlag(event, 0);
}

aclError aclrtDestroyEvent(aclrtEvent event) {
  return in_runtime([&] { delete &time_of(event); });
}

aclError aclrtRecordEvent(aclrtEvent event, aclrtStream) {
  return in_runtime([&] { time_of(event) = Clock::now(); });
}

aclError aclrtEventElapsedTime(float* milliseconds, aclrtEvent start, aclrtEvent end) {
  return in_runtime(
      [&] { *milliseconds = std::chrono::duration<float, std::milli>(time_of(end) - time_of(start)).count(); });
}

aclError aclrtQueryEventStatus(aclrtEvent, aclrtEventRecordedStatus* status) {
  return in_runtime([&] { *status = ACL_EVENT_RECORDED_STATUS_COMPLETE; });
}

aclError aclrtQueryEventWaitStatus(aclrtEvent, aclrtEventWaitStatus* status) {
  return in_runtime([&] { *status = ACL_EVENT_WAIT_STATUS_COMPLETE; });
}

}  // extern "C"
