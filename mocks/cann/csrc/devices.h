// What every runtime function does first: start the runtime, and for most of them, find the thread's device.
#pragma once

#include "logs.h"

namespace cann {

void start_runtime(const char* caller);

// The logical id of this thread's device. A thread that has set none opens the default device, if there is one.
int current_device();

template <class Body>
int in_runtime(const Body& body, const char* caller = __builtin_FUNCTION()) {
  start_runtime(caller);
  return status_of(body);
}

template <class Body>
int on_device(const Body& body, const char* caller = __builtin_FUNCTION()) {
  start_runtime(caller);
  return status_of([&] {
    current_device();
    body();
  });
}

}  // namespace cann
