#pragma once

#include <cstdint>

#include "hbmfit/frameworks/job.h"
#include "hbmfit/model/architecture.h"

// How vLLM keeps the cache of DeepSeek 4's compressed attention on a GPU. It has one pool of equal
// blocks, and whatever a layer keeps takes whole blocks from it, whichever --kv-dtype is given.
namespace hbmfit::model {

// Its one head of keys is on every device.
inline bool is_compressed(const Architecture& model) {
  return !model.plan.empty() && model.plan[0].attention.out_rank > 0;
}

inline bool has_compressed_pool(const Architecture& model, const Settings& settings) {
  return settings.task == Task::serve && settings.framework == Framework::vllm &&
         is_compressed(model);
}

struct BlockPool {
  std::int64_t blocks = 0;
  std::int64_t block_bytes = 0;
};

// The least that holds so many requests of `settings.seq` tokens on one device. For one request it
// is what vLLM demands before it starts.
BlockPool compressed_pool(const Architecture& model, const Settings& settings,
                          std::int64_t requests);

}  // namespace hbmfit::model
