// The kernel appends each write whole, so ranks need no lock between them.
#include "libraries/nccl_mail.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <climits>
#include <cstdlib>
#include <thread>
#include <utility>

#include "common/text.h"

namespace sim::nccl {
namespace {

using namespace std::chrono_literals;

constexpr long kDefaultTimeoutSeconds = 600;

struct Announcement {
  int64_t rank;
  Address address;
};

struct Header {
  int sender;
  Channel channel;
  size_t size_bytes;
};

long timeout_seconds() {
  const auto seconds = parse_count(setting("GPUMEMTRACE_SIM_NCCL_TIMEOUT"));
  return static_cast<long>(std::min<size_t>(seconds.value_or(kDefaultTimeoutSeconds), LONG_MAX));
}

Address make_file() {
  const int file = memfd_create("simulated-nccl", MFD_CLOEXEC);
  struct stat status {};
  if (file < 0 || fstat(file, &status) != 0) throw MailError("cannot make a file for messages");
  return {getpid(), file, status.st_dev, status.st_ino};
}

std::string path_of(Address address) {
  return "/proc/" + std::to_string(address.pid) + "/fd/" + std::to_string(address.descriptor);
}

bool is_same_file(Address address, const struct stat& status) {
  return status.st_dev == address.device && status.st_ino == address.inode;
}

bool exists(Address address) {
  struct stat status {};
  return stat(path_of(address).c_str(), &status) == 0 && is_same_file(address, status);
}

// Gives -1 if the owner has closed the file.
int open_to_append(Address address) {
  if (!exists(address)) return -1;
  const int file = open(path_of(address).c_str(), O_RDWR | O_APPEND | O_CLOEXEC);
  struct stat status {};
  if (file < 0 && exists(address)) throw MailError("cannot open " + path_of(address));
  if (file < 0 || (fstat(file, &status) == 0 && is_same_file(address, status))) return file;
  close(file);
  return -1;
}

bool append(int file, const void* bytes, size_t size_bytes) {
  return write(file, bytes, size_bytes) == static_cast<ssize_t>(size_bytes);
}

bool read_whole(int file, void* bytes, size_t size_bytes, off_t offset) {
  return pread(file, bytes, size_bytes, offset) == static_cast<ssize_t>(size_bytes);
}

// Several ranks may be threads of the process that owns the meeting place.
void close_if_own(Address address) {
  static std::mutex lock;
  const std::lock_guard guard(lock);
  if (address.pid == getpid() && exists(address)) close(address.descriptor);
}

}  // namespace

Address open_meeting_place() { return make_file(); }

Mail::Mail() : inbox_{make_file()} {}

Mail::~Mail() {
  close(inbox_.descriptor);
  if (meeting_file_ >= 0) close(meeting_file_);
}

template <class Condition>
void Mail::wait_for(const std::string& whom, Condition is_over) {
  const auto start = std::chrono::steady_clock::now();
  for (auto pause = 20us; !is_over(); pause = std::min(2 * pause, 2000us)) {
    if (is_aborted_) throw MailError("the communicator was aborted while it waited for " + whom);
    const auto waited = std::chrono::steady_clock::now() - start;
    if (std::chrono::duration_cast<std::chrono::seconds>(waited).count() >= timeout_seconds()) {
      throw MailError("rank " + std::to_string(rank_) + " waited " +
                      std::to_string(timeout_seconds()) + " s for " + whom +
                      "; GPUMEMTRACE_SIM_NCCL_TIMEOUT sets that limit");
    }
    std::this_thread::sleep_for(pause);
  }
}

void Mail::announce(Address meeting_place, int rank) {
  rank_ = rank;
  meeting_place_ = meeting_place;
  meeting_file_ = open_to_append(meeting_place);
  const Announcement own{rank, inbox_};
  if (meeting_file_ < 0 || !append(meeting_file_, &own, sizeof own)) {
    throw MailError("the unique id is not that of a running process of this user on this machine");
  }
}

void Mail::meet(int size) {
  std::vector<Announcement> all(size);
  wait_for("all " + std::to_string(size) + " ranks to join", [&] {
    return read_whole(meeting_file_, all.data(), all.size() * sizeof(Announcement), 0);
  });
  std::ranges::sort(all, {}, &Announcement::rank);
  for (const auto& [rank, address] : all) {
    if (std::cmp_not_equal(rank, ranks_.size()))
      throw MailError("two processes joined with the same rank");
    ranks_.push_back(address);
  }
  close(std::exchange(meeting_file_, -1));
  close_if_own(meeting_place_);
}

void Mail::connect(int rank, std::vector<Address> ranks) {
  rank_ = rank;
  ranks_ = std::move(ranks);
}

void Mail::send(int peer, Channel channel, std::string_view message) {
  if (std::cmp_greater_equal(peer, ranks_.size())) throw MailError("the ranks have not joined yet");
  const Header header{rank_, channel, message.size()};
  std::string bytes(reinterpret_cast<const char*>(&header), sizeof header);
  bytes += message;
  const int file = open_to_append(ranks_[peer]);
  if (file < 0) throw MailError("rank " + std::to_string(peer) + " has left the job");
  const bool is_sent = append(file, bytes.data(), bytes.size());
  close(file);
  if (!is_sent) throw MailError("there is no memory for a message to rank " + std::to_string(peer));
}

void Mail::sort_inbox() {
  const int file = inbox_.descriptor;
  for (Header header{}; read_whole(file, &header, sizeof header, sorted_bytes_);) {
    const off_t start = sorted_bytes_ + static_cast<off_t>(sizeof header);
    std::string message(header.size_bytes, '\0');
    if (!read_whole(file, message.data(), message.size(), start)) return;  // The rest comes later.
    sorted_bytes_ = start + static_cast<off_t>(message.size());
    unread_[{header.sender, header.channel}].push_back(std::move(message));
    fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, sorted_bytes_);
  }
}

std::string Mail::receive(int peer, Channel channel) {
  if (std::cmp_greater_equal(peer, ranks_.size())) throw MailError("the ranks have not joined yet");
  const std::string whom = "rank " + std::to_string(peer);
  std::string message;
  wait_for(whom, [&] {
    // This comes first, because a rank may send its last message and leave at any moment.
    const bool has_left = !exists(ranks_[peer]);
    const std::lock_guard guard(lock_);
    sort_inbox();
    auto& queue = unread_[{peer, channel}];
    if (queue.empty() && has_left) throw MailError(whom + " has left the job");
    if (queue.empty()) return false;
    message = std::move(queue.front());
    queue.pop_front();
    return true;
  });
  return message;
}

}  // namespace sim::nccl
