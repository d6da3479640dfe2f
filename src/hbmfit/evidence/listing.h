#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hbmfit/base/bytes.h"

// Who holds each device's memory, as a vendor's tool printed it or as a machine says now. What is
// not known is absent, never 0.
namespace hbmfit {

enum class Vendor { nvidia, amd, google };
std::string_view to_string(Vendor vendor);

struct ListedDevice {
  Vendor vendor = Vendor::nvidia;
  std::string index{};  // as its vendor's tool numbers it; a MIG slice's is "GPU/GI/CI"
  std::string name{};
  std::string uuid{};
  std::string address{};  // on the PCI bus, or a TPU's file in /dev
  std::optional<Bytes> total{};
  std::optional<Bytes> used{};
  std::optional<Bytes> free{};
  std::optional<Bytes> reserved{};      // by the driver, and not in `used`
  std::optional<double> used_share{};   // 0 to 1, where that is stated
  std::optional<std::size_t> parent{};  // of a MIG slice, whose use is also in its parent's
  bool has_job = false;                 // a watched job is known to be on it
};

// One process on one device.
struct ListedProcess {
  std::int64_t pid = 0;
  std::optional<std::size_t> device{};  // a place in the listing's devices
  std::string device_index{};           // as stated, even if that device is not listed
  std::optional<Bytes> bytes{};
  std::string command{};
  std::string user{};
  std::optional<std::int64_t> age_seconds{};
  bool only_draws = false;  // it has a graphics context, and none for computing
  bool is_job = false;      // one of a watched job's own
};

// When a listing was taken. Only a watched job's is known.
enum class Moment { unknown, before_job, during_job, after_job };

struct Listing {
  std::vector<ListedDevice> devices;  // slices follow their parent
  std::vector<ListedProcess> processes;
  bool lists_processes = false;  // if not, having none says nothing
  std::vector<std::string> notes;

  // Of a pasted one.
  std::string tool;  // "nvidia-smi"
  std::string input;
  std::int64_t line = 0;

  Moment moment = Moment::unknown;
};

// What is in use, from whichever figures there are.
std::optional<Bytes> taken_on(const ListedDevice& device);

bool has_slices(const Listing& listing, std::size_t device);

// Largest first. A process whose device is not stated is on the only one, if there is only one.
std::vector<const ListedProcess*> holders_of(const Listing& listing, std::size_t device);

// In use, but by no listed process: by the driver, or by one that cannot be seen. Nothing where
// that cannot be told, as when a holder's size is unknown.
std::optional<Bytes> unaccounted_on(const Listing& listing, std::size_t device);

// In use by anything but a watched job. Nothing if the use is unknown.
std::optional<Bytes> held_beside_job(const Listing& listing, std::size_t device);

// The size of each GPU, if they all have the same.
std::optional<Bytes> size_of_each_gpu(const Listing& listing);

// "GPU 0", "MIG slice 0/2/0", "TPU 3".
std::string title_of(const ListedDevice& device);

// "45 s", "12 min", "3 h", "9 days".
std::string duration_text(double seconds);

}  // namespace hbmfit
