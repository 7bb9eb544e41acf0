#include "logs.h"

#include <acl/acl.h>
#include <fcntl.h>
#include <sys/time.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <mutex>
#include <utility>

namespace cann {
namespace {

// CANN fixes this folder as its library loads, so a fork keeps its parent's: ProcessLogInit and PlogGetEnvPath in
// https://github.com/hicann/runtime, src/dfx/log/liblog/slog/plog. Without the variable, CANN writes under the home
// folder, and the fake writes nothing.
std::string* read_plog_folder() {
  const char* root = std::getenv("ASCEND_PROCESS_LOG_PATH");
  if (!root || !*root) return nullptr;
  return new std::string(std::filesystem::absolute(root) / "debug" / "plog");
}
const std::string* const plog_folder = read_plog_folder();

std::atomic<int> gaps{0};
std::mutex reason_lock;
std::string& recent_reason = *new std::string;  // of any thread, because the wheel's task queue has its own

timeval now() {
  timeval time;
  gettimeofday(&time, nullptr);
  return time;
}

std::string formatted(const timeval& time, const char* format) {
  tm parts;
  char text[32];
  strftime(text, sizeof text, format, localtime_r(&time.tv_sec, &parts));
  return text;
}

std::string three_digits(long number) {
  return std::to_string(1000 + number % 1000).substr(1);
}

// One write, so that the lines of several processes do not mix.
void append(const std::string& path, const std::string& line) {
  const int file = open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0640);
  if (file < 0) return;
  const auto whole = line + "\n";
  [[maybe_unused]] const auto written = write(file, whole.data(), whole.size());
  close(file);
}

void write_plog(const Failure& failure) {
  static const timeval first = now();
  const timeval time = now();
  const auto pid = std::to_string(getpid());
  const auto file =
      "plog-" + pid + "_" + formatted(first, "%Y%m%d%H%M%S") + three_digits(first.tv_usec / 1000) + ".log";
  const auto stamp =
      formatted(time, "%Y-%m-%d-%H:%M:%S.") + three_digits(time.tv_usec / 1000) + "." + three_digits(time.tv_usec);
  const auto writer = failure.module + "(" + pid + "," + program_invocation_short_name + ")";
  std::error_code ignored;
  std::filesystem::create_directories(*plog_folder, ignored);
  append(*plog_folder + "/" + file, "[ERROR] " + writer + ":" + stamp + " [fake CANN] " + failure.reason);
}

std::string json_string(const std::string& text) {
  std::string quoted = "\"";
  for (const unsigned char letter : text) {
    if (letter == '"' || letter == '\\') quoted += '\\';
    quoted += letter < ' ' || letter > '~' ? '?' : letter;
  }
  return quoted + "\"";
}

}  // namespace

int report(const Failure& failure) {
  if (plog_folder) write_plog(failure);
  std::lock_guard guard(reason_lock);
  recent_reason = "fake CANN: " + failure.reason;
  return failure.code;
}

void log_event(const std::string& event, const std::map<std::string, std::string>& fields) {
  const char* path = std::getenv("ASCEND_HIL_CANN_LOG");
  if (!path) return;
  const timeval time = now();
  std::string line = "{\"event\": " + json_string(event) + ", \"pid\": " + std::to_string(getpid());
  line += ", \"time\": " + std::to_string(time.tv_sec * 1000000L + time.tv_usec) + "e-6";
  for (const auto& [name, value] : fields) line += ", " + json_string(name) + ": " + json_string(value);
  append(path, line + "}");
}

Failure gap(const std::string& what) {
  ++gaps;
  log_event("gap", {{"what", what}});
  return {ACL_ERROR_RT_INTERNAL_ERROR, "not modelled: " + what};
}

}  // namespace cann

extern "C" {

// The harness finds the fake by this function, and blames itself for the errors of a process that has met a gap.
int fake_cann_gaps() {
  return cann::gaps;
}

// The body of each function that the wheel names and the fake does not define.
int fake_cann_lacks(const char* what) {
  return cann::report(cann::gap(what));
}

// As in CANN, reading the text clears it.
const char* aclGetRecentErrMsg() {
  thread_local std::string* text = new std::string;
  std::lock_guard guard(cann::reason_lock);
  *text = std::exchange(cann::recent_reason, "");
  return text->c_str();
}

}  // extern "C"
