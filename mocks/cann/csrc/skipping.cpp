#include "skipping.h"

#include "logs.h"

extern "C" {

// The body of each aclnn kernel that kernels.cpp does not define.
int fake_cann_skips(const char* kernel) {
  if (cann::hosted_operators == 0) return cann::report(cann::gap(kernel));
  ++cann::skipped_kernels;
  return 0;
}

// The older way to run a kernel, by its name.
int aclopCompileAndExecute(const char* kernel) {
  return fake_cann_skips(kernel);
}

int aclopCompileAndExecuteV2(const char* kernel) {
  return fake_cann_skips(kernel);
}

}  // extern "C"
