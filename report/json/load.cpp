// Tells the kinds of file apart.
#include "report/json/load.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <cstring>

#include "base/descriptor.h"
#include "base/files.h"
#include "base/text.h"
#include "ledger/events/encoding.h"
#include "ledger/playback.h"
#include "report/from_state/build.h"
#include "report/from_state/masking.h"
#include "report/json/json.h"
#include "report/snapshot/snapshot.h"
#include "report/symbols/process_root.h"

namespace gpumemtrace::report {
namespace {

// A recording or a snapshot may be far larger than memory, so it is read in pieces.
class PieceReader {
 public:
  PieceReader(const std::string& path, const Progress& progress)
      : file_(open(path.c_str(), O_RDONLY | O_CLOEXEC)),
        size_bytes_(lseek(file_.get(), 0, SEEK_END)),
        progress_(progress) {}

  size_t operator()(char* to, size_t most_bytes) {
    const ssize_t got = pread(file_.get(), to, most_bytes, read_bytes_);
    if (got < 0) throw Error(std::strerror(errno));
    read_bytes_ += got;
    // A recording may still be growing.
    if (progress_ && got > 0)
      progress_(fmt::format("{}% read", 100 * read_bytes_ / std::max(size_bytes_, read_bytes_)));
    return static_cast<size_t>(got);
  }

 private:
  Descriptor file_;
  off_t size_bytes_;
  off_t read_bytes_ = 0;
  const Progress& progress_;
};

// An earlier release kept secrets in its state files and recordings.
Report masked_report(ledger::StateImage image, const Progress& progress, const Wrappers& wrappers) {
  mask_secrets(image);
  return build_report(std::move(image), progress, wrappers);
}

Report load_recording(const std::string& path, const Wrappers& wrappers, const Progress& progress) {
  PieceReader reader(path, progress);
  return masked_report(ledger::play_recording(std::ref(reader), is_being_written(path)), progress,
                       wrappers);
}

Report load_snapshot(const std::string& path, const Wrappers& wrappers, const Progress& progress) {
  PieceReader reader(path, progress);
  return report_from_snapshot(snapshot::read_pickle(std::ref(reader)), progress, wrappers);
}

void refuse_compressed(std::string_view content) {
  constexpr auto formats = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"\x1f\x8b", "gzip"},
      {"\x28\xb5\x2f\xfd", "zstd"},
      {"\xfd\x37zXZ", "xz"},
      {"BZh", "bzip2"},
  });
  for (const auto& [magic, tool] : formats) {
    if (!content.starts_with(magic)) continue;
    throw Error(fmt::format(
        "the file is compressed with {0}: unpack it first, or give it as <({0} -dc FILE)", tool));
  }
}

Document parse_document(const std::string& path, std::string content, const Wrappers& wrappers,
                        const Progress& progress) {
  if (trim(without_byte_order_mark(content)).empty()) throw Error("the file is empty");
  refuse_compressed(content);
  if (content.starts_with(snapshot::pickle_start))
    return report_from_snapshot(snapshot::read_pickle(content), progress, wrappers);
  if (content.starts_with("PK\3\4") || path.ends_with(".pickle"))
    throw Error("this is not a memory snapshot, as torch.cuda.memory._dump_snapshot() writes one");
  if (content.starts_with(ledger::recording_magic))
    return masked_report(ledger::play_recording(content), progress, wrappers);
  const bool is_json = trim(without_byte_order_mark(content)).starts_with('{');
  if (path.ends_with(".rec") && !is_json && !content.starts_with(ledger::state_magic))
    throw Error("not a recording");
  if (!content.starts_with(ledger::state_magic) && !path.ends_with(".state"))
    return consume_json(std::move(content), wrappers);
  // A file is read again, since its writer may still be running.
  return masked_report(is_stream(path) ? ledger::parse_state(content) : ledger::read_state(path),
                       progress, wrappers);
}

}  // namespace

Document load_document(const std::string& path, const Wrappers& wrappers,
                       const Progress& progress) {
  constexpr size_t most_binary_bytes = size_t{1} << 30;
  const bool is_file = !is_stream(path);
  const bool is_recording = is_file && file_starts_with(path, ledger::recording_magic);
  const bool is_snapshot = is_file && file_starts_with(path, {&snapshot::pickle_start, 1});
  const bool is_state =
      path.ends_with(".state") || (is_file && file_starts_with(path, ledger::state_magic));
  std::string content = is_recording || is_snapshot
                            ? ""
                            : read_file(path, is_state ? most_binary_bytes : most_json_bytes);
  try {
    if (is_snapshot) return load_snapshot(path, wrappers, progress);
    return is_recording ? load_recording(path, wrappers, progress)
                        : parse_document(path, std::move(content), wrappers, progress);
  } catch (const std::runtime_error& error) {
    throw Error(fmt::format("{}: {}", path, error.what()));
  }
}

Report load_report(const std::string& path, const Progress& progress) {
  Document document = load_document(path, {}, progress);
  if (Report* report = std::get_if<Report>(&document)) return std::move(*report);
  throw Error(path + ": this is a merged report, but the report of one process is needed");
}

Report load_running(const std::string& state_path, int pid, const Progress& progress) {
  try {
    ledger::StateImage image = ledger::read_state(state_path);
    find_modules_under_root(image, pid);
    return masked_report(std::move(image), progress, {});
  } catch (const std::runtime_error& error) {
    throw Error(fmt::format("{}: {}", state_path, error.what()));
  }
}

}  // namespace gpumemtrace::report
