// The ranks of one HCCL group, on one machine. A message is an anonymous memory file, passed over an abstract socket,
// so that a send never waits for its receive, and a killed rank leaves no file.
#pragma once

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstring>
#include <vector>

#include "logs.h"
#include "third_party/hccl/inc/hccl/hccl.h"

namespace cann {

// Closes its descriptor.
struct File {
  explicit File(int descriptor = -1) : descriptor(descriptor) {}
  File(const File&) = delete;
  ~File() { close(descriptor); }
  int descriptor;
};

class Communicator {
 public:
  // Each rank connects to every rank, itself included, and sends on those connections.
  Communicator(std::string name, uint32_t rank, uint32_t size)
      : name(std::move(name)), rank(rank), size(size), outgoing(size), incoming(size) {
    const File listener(new_socket());
    const auto own = address_of(rank);
    check(bind(listener.descriptor, reinterpret_cast<const sockaddr*>(&own), sizeof own) == 0, "bind");
    check(listen(listener.descriptor, size) == 0, "listen");
    for (uint32_t peer = 0; peer < size; ++peer) connect_to(peer);
    for (uint32_t count = 0; count < size; ++count) accept_peer(listener);
  }

  void send(uint32_t to, const void* data, size_t bytes) {
    const File content(memfd_create("hccl", MFD_CLOEXEC));
    for (size_t done = 0; done < bytes;) {
      const auto written = write(content.descriptor, static_cast<const char*>(data) + done, bytes - done);
      check(written > 0, "write");
      done += written;
    }
    Envelope envelope;
    envelope.descriptor() = content.descriptor;
    while (sendmsg(outgoing.at(to).descriptor, &envelope.message, MSG_NOSIGNAL) < 0) {
      if (errno != EINTR) throw lost(to);
    }
  }

  void receive(uint32_t from, void* data, size_t bytes) {
    Envelope envelope;
    for (ssize_t got = -1; got < 0;) {
      got = recvmsg(incoming.at(from).descriptor, &envelope.message, MSG_CMSG_CLOEXEC);
      if (got == 0 || (got < 0 && errno != EINTR)) throw lost(from);
    }
    check(!(envelope.message.msg_flags & MSG_CTRUNC), "recvmsg");
    const File content(envelope.descriptor());
    const size_t sent = lseek(content.descriptor, 0, SEEK_END);
    if (sent != bytes) {
      const auto sizes = std::to_string(sent) + " bytes, where " + std::to_string(bytes) + " were expected";
      throw Failure{HCCL_E_INTERNAL, "rank " + std::to_string(from) + " sent " + sizes, "HCCL"};
    }
    for (size_t done = 0; done < bytes;) {
      const auto got = pread(content.descriptor, static_cast<char*>(data) + done, bytes - done, done);
      check(got > 0, "pread");
      done += got;
    }
  }

  const std::string name;
  const uint32_t rank, size;

 private:
  static constexpr int kConnectMilliseconds = 120000;  // the default of HCCL_CONNECT_TIMEOUT

  // One byte, with one descriptor attached.
  struct Envelope {
    Envelope() {
      message.msg_iov = &part;
      message.msg_iovlen = 1;
      message.msg_control = control;
      message.msg_controllen = sizeof control;
      auto* header = CMSG_FIRSTHDR(&message);
      header->cmsg_len = CMSG_LEN(sizeof(int));
      header->cmsg_level = SOL_SOCKET;
      header->cmsg_type = SCM_RIGHTS;
    }
    int& descriptor() { return *reinterpret_cast<int*>(CMSG_DATA(CMSG_FIRSTHDR(&message))); }

    char byte = 0;
    iovec part{&byte, 1};
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
    msghdr message{};
  };

  static void check(bool worked, const std::string& call) {
    if (!worked) throw gap(call + " failing on the host (" + std::strerror(errno) + ")");
  }

  static Failure lost(uint32_t peer) { return {HCCL_E_REMOTE, "rank " + std::to_string(peer) + " has gone", "HCCL"}; }

  static Failure timed_out() { return {HCCL_E_TIMEOUT, "not every rank has joined the group", "HCCL"}; }

  static int new_socket() { return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0); }

  // A name that starts with a zero byte is abstract.
  sockaddr_un address_of(uint32_t peer) const {
    sockaddr_un address{AF_UNIX, {}};
    std::snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "%s-%u", name.c_str(), peer);
    return address;
  }

  void connect_to(uint32_t peer) {
    const auto address = address_of(peer);
    const int connection = outgoing[peer].descriptor = new_socket();
    for (int waited = 0; connect(connection, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0;) {
      if (++waited > kConnectMilliseconds) throw timed_out();
      usleep(1000);
    }
    if (::send(connection, &rank, sizeof rank, MSG_NOSIGNAL) != sizeof rank) throw lost(peer);
  }

  void accept_peer(const File& listener) {
    pollfd waiting{listener.descriptor, POLLIN, 0};
    if (TEMP_FAILURE_RETRY(poll(&waiting, 1, kConnectMilliseconds)) == 0) throw timed_out();
    const int connection = accept4(listener.descriptor, nullptr, nullptr, SOCK_CLOEXEC);
    uint32_t peer = size;
    if (TEMP_FAILURE_RETRY(read(connection, &peer, sizeof peer)) != sizeof peer || peer >= size) throw timed_out();
    incoming[peer].descriptor = connection;
  }

  std::vector<File> outgoing, incoming;
};

}  // namespace cann
