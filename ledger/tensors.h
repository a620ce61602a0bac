// Keeps a framework's tensors and segments one by one, so that a report can say what each was for.
//
// What a tensor is may be learnt long after it was made. Its row therefore stays for as long as it
// is live, or was live at the device's peak or latest failure, and a later label applies to the
// past.
#pragma once

#include <tsl/robin_set.h>

#include "ledger/accounts.h"
#include "ledger/block_table.h"
#include "ledger/piece_index.h"

namespace gpumemtrace::ledger {

class Tensors {
 public:
  Tensors(StateStore& store, Catalog& catalog, const Accounts& accounts)
      : store_(store), catalog_(catalog), accounts_(accounts) {}

  static bool keeps(const SiteRow& site) {
    return is_frameworks(site.kind) || site.cached != 0 || site.kind == Kind::managed;
  }

  // These are called only for the blocks of sites for which keeps() is true.
  void add(Space space, uint64_t key, const Block& block, uint64_t time_ns);
  void end(Space space, uint64_t key, const Block& block);
  void map(const event::Mapping& mapping, SiteId site, uint64_t time_ns);
  void unmap(uint64_t address) { end_piece(segments_, address); }
  void fail(int device, uint64_t time_ns);

  // These let the cache misses of a coming add() or end() overlap with the caller's own.
  void prefetch_index(uint64_t address) const { tensors_.prefetch_head(address); }
  void prefetch_piece(uint64_t address) const { tensors_.prefetch_row(address); }

  PartId handle(const event::Part& it);
  PartId handle(const event::PartName& it);
  void handle(const event::Purpose& it);
  void handle(const event::TensorUse& it);
  void handle(const event::UsesChecked& it);
  void handle(const event::UsesLost&) { store_.summary().knows_uses = 0; }
  void handle(const event::TensorKeeper& it);
  void handle(const event::PinnedTensor& it);
  void handle(const event::PagedState& it);
  void handle(const event::StreamCaches& it);
  uint64_t handle(const event::StepEnd& it);

  // Whether a peak or a failure has come since the uses were last checked.
  bool has_unchecked_moment() const { return has_unchecked_moment_; }

 private:
  struct Device {
    uint32_t row = 0;
    LevelRow now{};
    // The dead pieces that are kept for the peak, and those kept only for the failure.
    RowList at_peak;
    RowList at_failure;
  };

  Device& device(int ordinal);
  Device& add_device(int ordinal);
  void add_piece(PieceIndex& pieces, PieceRow piece, uint64_t time_ns);
  void end_piece(PieceIndex& pieces, uint64_t address);
  uint32_t spare_row();
  void keep_or_drop(Device& device, uint32_t id);
  void note_moment(Device& device, MomentRow& moment, RowList& kept, uint64_t time_ns);
  void note_level(Device& device);
  uint64_t origin_key(const PieceRow& piece) const;

  StateStore& store_;
  Catalog& catalog_;
  const Accounts& accounts_;
  event::Purpose purpose_;
  RowArray next_;
  PieceIndex tensors_{store_.pieces, next_};
  PieceIndex segments_{store_.pieces, next_};
  RowList free_rows_;
  // Dead pieces that were kept for an earlier peak or failure. There may be very many, so they are
  // looked at again only as rows are needed.
  RowList outdated_;
  std::vector<Device> devices_;
  tsl::robin_set<uint64_t> origins_of_gradients_;
  bool has_unchecked_moment_ = false;
};

}  // namespace gpumemtrace::ledger
