// How a call fails, and the two logs: CANN's own plog, and the fake's account of what each process did.
#pragma once

#include <map>
#include <string>

namespace cann {

// What the body of a CANN function throws. `module` is the part of CANN that would write the plog line.
struct Failure {
  int code;
  std::string reason;
  std::string module = "RUNTIME";
};

// Writes the plog line, keeps the reason for the wheel's error text, and returns the code.
int report(const Failure& failure);

// Adds a line of JSON to the file that ASCEND_HIL_CANN_LOG names, if it names one.
void log_event(const std::string& event, const std::map<std::string, std::string>& fields);

// Notes that this process needed something that the fake does not model.
Failure gap(const std::string& what);

template <class Body>
int status_of(const Body& body) {
  try {
    body();
    return 0;
  } catch (const Failure& failure) {
    return report(failure);
  }
}

}  // namespace cann
