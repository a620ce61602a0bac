// Tells a descriptor that this process exported from one that has only been given the same number.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <optional>

namespace gpumemtrace::preload {

// A regular file is known by its inode. All descriptors of a device file share one inode, so such
// a descriptor is known by its number and its owner. The owner is the process that would be sent
// SIGIO, has no effect without O_ASYNC, and travels with the descriptor to other processes.
struct DescriptorIdentity {
  dev_t device;
  ino_t inode;
  int number;  // -1 for a regular file.

  bool operator==(const DescriptorIdentity&) const = default;

  // Empty for a descriptor that is closed, or that needs a mark and does not have ours.
  static std::optional<DescriptorIdentity> of(int descriptor) {
    struct stat status {};
    if (fstat(descriptor, &status) != 0) return {};
    if (S_ISREG(status.st_mode)) return {{status.st_dev, status.st_ino, -1}};
    if (fcntl(descriptor, F_GETOWN) != getpid()) return {};
    return {{status.st_dev, status.st_ino, descriptor}};
  }

  // Makes this process the owner, where that is needed and changes nothing else.
  static std::optional<DescriptorIdentity> mark(int descriptor) {
    if (!of(descriptor) && fcntl(descriptor, F_GETOWN) == 0 &&
        (fcntl(descriptor, F_GETFL) & O_ASYNC) == 0) {
      fcntl(descriptor, F_SETOWN, getpid());
    }
    return of(descriptor);
  }
};

}  // namespace gpumemtrace::preload
