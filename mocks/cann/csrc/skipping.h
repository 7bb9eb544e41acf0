// A kernel may do nothing while the host is supplying the values of an operator. At any other time, that is a gap.
#pragma once

#include <atomic>

namespace cann {

// Both count for all threads, because the wheel may call a kernel from its task queue.
inline std::atomic<int> hosted_operators{0};
inline std::atomic<int> skipped_kernels{0};

}  // namespace cann

extern "C" int fake_cann_skips(const char* kernel);
