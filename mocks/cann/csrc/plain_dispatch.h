#pragma once

#include <c10/core/impl/LocalDispatchKeySet.h>

namespace cann {

// While it lives, host tensors are used without the caller's autograd, autocast or modes.
struct PlainDispatch : c10::impl::ForceDispatchKeyGuard {
  PlainDispatch() : ForceDispatchKeyGuard(c10::default_included_set, c10::default_excluded_set) {}
};

}  // namespace cann
