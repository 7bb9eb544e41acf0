// The simulated node, as `ascend-hil sim` describes it in cann.txt, beside the file that ASCEND_HIL_SIM_NODE names.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

namespace cann {

struct Chip {
  int64_t total_mb;
  int64_t used_mb;
};

struct Node {
  std::string soc_name;
  std::string runtime_library;
  std::string driver_version;
  std::string cann_version;
  bool has_ipc = false;
  std::vector<Chip> chips;
};

// Without the file, the node has no chip.
inline Node read_node() {
  const char* description = std::getenv("ASCEND_HIL_SIM_NODE");
  std::ifstream file(std::filesystem::path(description ? description : "").replace_filename("cann.txt"));
  Node node;
  for (auto* line : {&node.soc_name, &node.runtime_library, &node.driver_version, &node.cann_version}) {
    std::getline(file, *line);
  }
  file >> node.has_ipc;
  for (Chip chip; file >> chip.total_mb >> chip.used_mb;) node.chips.push_back(chip);
  return node;
}

// Here and elsewhere, state is never destroyed, because the wheel calls CANN from its own destructors.
inline const Node& node() {
  static const Node* described = new Node(read_node());
  return *described;
}

}  // namespace cann
