// One file for all processes of a launch, with their pending accesses to shared memory. Hosts order each other by real
// messages, so an access that finds another process's entry here was launched before that one had been waited for.
#pragma once

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <stdexcept>
#include <string>

namespace sim::races {

class Board {
 public:
  struct Entry {
    pid_t process;
    bool writes;
    uint64_t segment, low, high;
  };
  static constexpr int kSlots = 1024, kText = 4096;

  explicit Board(const std::string& path) : file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600)) {
    if (file < 0 || ftruncate(file, sizeof(Table))) throw std::runtime_error("cannot write " + path);
    table = static_cast<Table*>(mmap(nullptr, sizeof(Table), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
  }
  void lock() { (void)!lockf(file, F_LOCK, 0); }  // the kernel releases it if a rank is killed
  void unlock() { (void)!lockf(file, F_ULOCK, 0); }
  Entry& operator[](int slot) { return table->entries[slot]; }
  char* text(int slot) { return table->texts[slot]; }
  bool is_live(int slot) { return (*this)[slot].process && kill((*this)[slot].process, 0) == 0; }

 private:
  struct Table {
    Entry entries[kSlots];
    char texts[kSlots][kText];
  }* table;
  int file;
};

}  // namespace sim::races
