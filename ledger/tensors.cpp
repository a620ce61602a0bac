#include "ledger/tensors.h"

#include <algorithm>

namespace gpumemtrace::ledger {
namespace {

using PieceType = PieceRow::Type;

std::span<LevelRow> levels_of(StateStore& store, const TensorsRow& row) {
  return store.levels.rows().subspan(row.first_level, level_rows);
}

[[gnu::cold, gnu::noinline]] void widen_levels(std::span<LevelRow> levels) {
  for (size_t at = 0; at < level_rows; at += 2) {
    const bool is_second =
        levels[at].tick == 0 || levels[at + 1].total_bytes > levels[at].total_bytes;
    levels[at / 2] = levels[is_second ? at + 1 : at];
  }
  std::fill(levels.begin() + level_rows / 2, levels.end(), LevelRow{});
}

// The device among whose events a piece counts.
int device_of(const StateStore& store, const PieceRow& piece) {
  return piece.type == PieceType::paged ? no_device : store.sites[piece.site].device;
}

}  // namespace

Tensors::Device& Tensors::device(int ordinal) {
  const bool is_known = std::cmp_less(ordinal, devices_.size()) && devices_[ordinal].row != 0;
  return is_known ? devices_[ordinal] : add_device(ordinal);
}

[[gnu::cold, gnu::noinline]] Tensors::Device& Tensors::add_device(int ordinal) {
  if (std::cmp_greater_equal(ordinal, devices_.size())) devices_.resize(ordinal + 1);
  Device& device = devices_[ordinal];
  const uint32_t first_level = store_.levels.append(std::vector<LevelRow>(level_rows));
  device.row = store_.tensors.append({.first_level = first_level, .device = ordinal});
  return device;
}

uint64_t Tensors::origin_key(const PieceRow& piece) const {
  return mix(mix(0, index(store_.sites[piece.site].stack)), piece.size_bytes);
}

void Tensors::add(Space space, uint64_t key, const Block& block, uint64_t time_ns) {
  const SiteRow& site = store_.sites[block.site];
  PieceRow piece{.address = key, .size_bytes = block.size_bytes, .site = block.site};
  if (is_frameworks(site.kind)) {
    if (site.device == no_device) return;
    piece.type = PieceType::tensor;
    piece.part = purpose_.part;
    piece.phase = purpose_.phase;
    piece.use = piece.expected_use = purpose_.use;
    if (piece.phase == Phase::backward && origins_of_gradients_.contains(origin_key(piece)))
      piece.expected_use = Use::gradient;
    return add_piece(tensors_, piece, time_ns);
  }
  const bool is_pinned = site.kind == Kind::pinned;
  if (space != Space::address || (!is_pinned && !is_device_memory(site.kind))) return;
  piece.type = is_pinned ? PieceType::pinned : PieceType::segment;
  add_piece(segments_, piece, time_ns);
}

void Tensors::end(Space space, uint64_t key, const Block& block) {
  if (is_frameworks(store_.sites[block.site].kind)) return end_piece(tensors_, key);
  if (space == Space::address) end_piece(segments_, key);
}

void Tensors::map(const event::Mapping& mapping, SiteId site, uint64_t time_ns) {
  add_piece(segments_,
            {.address = mapping.address,
             .size_bytes = mapping.size_bytes,
             .site = site,
             .type = PieceType::mapping},
            time_ns);
}

// A row for when none is free. The result is 0 if the table is full.
[[gnu::noinline]] uint32_t Tensors::spare_row() {
  constexpr int most_tries = 64;
  for (int tries = 0; !outdated_.empty() && (tries < most_tries || !store_.pieces.has_room());
       ++tries) {
    const uint32_t id = outdated_.pop(next_);
    keep_or_drop(devices_[store_.sites[store_.pieces[id].site].device], id);
    if (!free_rows_.empty()) return free_rows_.pop(next_);
  }
  if (!store_.pieces.has_room()) return 0;
  next_.reach(store_.pieces.size());
  return store_.pieces.append(PieceRow{});
}

void Tensors::add_piece(PieceIndex& pieces, PieceRow piece, uint64_t time_ns) {
  const uint32_t id = free_rows_.empty() ? spare_row() : free_rows_.pop(next_);
  if (id == 0) [[unlikely]] {
    if (std::exchange(store_.summary().lost_pieces, 1) != 0) return;
    return catalog_.warn(
        "The limit on live tensors was reached, so the report has no kinds, modules or map of "
        "them.");
  }
  if (piece.type != PieceType::tensor) end_piece(pieces, piece.address);
  const int ordinal = device_of(store_, piece);
  if (ordinal != no_device) piece.born_tick = ++store_.tensors[device(ordinal).row].ticks;
  store_.pieces[id] = piece;
  pieces.add(id);
  if (piece.type != PieceType::tensor) return;

  Device& own = devices_[ordinal];
  TensorsRow& row = store_.tensors[own.row];
  own.now.total_bytes += piece.size_bytes;
  own.now.bytes.at(index(piece.expected_use)) += piece.size_bytes;
  own.now.time_ns = time_ns;
  if (own.now.total_bytes > row.peak.tensor_bytes) note_moment(own, row.peak, own.at_peak, time_ns);
  note_level(own);
}

void Tensors::end_piece(PieceIndex& pieces, uint64_t address) {
  const uint32_t id = pieces.remove(address);
  if (id == 0) return;
  PieceRow& piece = store_.pieces[id];
  const int ordinal = device_of(store_, piece);
  if (ordinal == no_device) {
    piece.type = PieceType::none;
    return free_rows_.push(next_, id);
  }
  Device& own = devices_[ordinal];
  piece.died_tick = ++store_.tensors[own.row].ticks;
  if (piece.type == PieceType::tensor) {
    own.now.total_bytes -= piece.size_bytes;
    own.now.bytes.at(index(piece.expected_use)) -= piece.size_bytes;
    own.now.time_ns = store_.summary().latest_ns;
    note_level(own);
  }
  keep_or_drop(own, id);
}

void Tensors::keep_or_drop(Device& device, uint32_t id) {
  const TensorsRow& row = store_.tensors[device.row];
  PieceRow& piece = store_.pieces[id];
  if (row.peak.has(piece)) return device.at_peak.push(next_, id);
  if (row.failure.has(piece)) return device.at_failure.push(next_, id);
  piece.type = PieceType::none;
  free_rows_.push(next_, id);
}

[[gnu::noinline]] void Tensors::note_moment(Device& device, MomentRow& moment, RowList& kept,
                                            uint64_t time_ns) {
  const TensorsRow& row = store_.tensors[device.row];
  const AccountRow& account = accounts_.find(Kind::device, row.device);
  moment = {.tick = row.ticks,
            .time_ns = time_ns,
            .step = store_.summary().steps + 1,
            .step_start_tick = row.step_start_tick,
            .device_bytes = account.live_bytes,
            .tensor_bytes = device.now.total_bytes,
            .phase = purpose_.phase};
  has_unchecked_moment_ = true;
  outdated_.take_all(next_, kept);
}

void Tensors::note_level(Device& device) {
  TensorsRow& row = store_.tensors[device.row];
  const std::span<LevelRow> levels = levels_of(store_, row);
  for (; (row.ticks >> row.level_shift) >= level_rows; ++row.level_shift) widen_levels(levels);
  LevelRow& level = levels[row.ticks >> row.level_shift];
  if (level.tick != 0 && device.now.total_bytes <= level.total_bytes) return;
  level = device.now;
  level.tick = row.ticks;
  level.step = store_.summary().steps + 1;
}

void Tensors::fail(int ordinal, uint64_t time_ns) {
  if (std::cmp_greater_equal(ordinal, devices_.size()) || devices_[ordinal].row == 0) return;
  Device& own = devices_[ordinal];
  TensorsRow& row = store_.tensors[own.row];
  row.earlier_failure_tick = row.failure.tick;
  ++row.ticks;
  note_moment(own, row.failure, own.at_failure, time_ns);
  for (PieceRow& piece : store_.pieces.rows()) {
    if (piece.died_tick == 0) piece.keeper = Keeper::none;
  }
}

PartId Tensors::handle(const event::Part& it) {
  if (!store_.parts.has_room()) return PartId::none;
  return PartId{store_.parts.append({.type = catalog_.text(it.type), .parent = it.parent})};
}

PartId Tensors::handle(const event::PartName& it) {
  if (it.part == PartId::none) return it.part;
  PartRow& old = store_.parts[it.part];
  const PartRow named{old.type, catalog_.text(it.name), it.parent, 1};
  if (old.is_named != 0 && old.name == named.name && old.parent == named.parent) return it.part;
  if (old.is_named == 0 && it.parent < it.part) return old = named, it.part;
  if (!store_.parts.has_room()) return it.part;
  // A parent comes before its child in the table, so the part may have to move.
  if (old.is_named == 0) old = {old.type, named.name, old.parent, 1};
  return PartId{store_.parts.append(named)};
}

void Tensors::handle(const event::Purpose& it) {
  purpose_ = it;
  store_.summary().knows_uses = 1;
}

void Tensors::handle(const event::TensorUse& it) {
  const uint32_t id = tensors_.find(it.address);
  if (id == 0) return;
  PieceRow& piece = store_.pieces[id];
  if (it.part != PartId::none) piece.part = it.part;
  if (it.use == Use::gradient && piece.phase == Phase::backward &&
      origins_of_gradients_.size() < limits::pieces)
    origins_of_gradients_.insert(origin_key(piece));
  piece.use = it.use;
  const Use before = std::exchange(piece.expected_use, it.use);
  if (before == it.use) return;
  const auto move_in = [&](LevelRow& level) {
    level.bytes.at(index(before)) -= piece.size_bytes;
    level.bytes.at(index(it.use)) += piece.size_bytes;
  };
  Device& own = devices_[store_.sites[piece.site].device];
  move_in(own.now);
  for (LevelRow& level : levels_of(store_, store_.tensors[own.row])) {
    if (level.tick >= piece.born_tick) move_in(level);
  }
}

void Tensors::handle(const event::UsesChecked&) {
  has_unchecked_moment_ = false;
  for (TensorsRow& row : store_.tensors.rows()) {
    for (MomentRow* moment : {&row.peak, &row.failure}) {
      // The gradients of an earlier step are gone by now.
      if (moment->step > store_.summary().steps) moment->is_checked = 1;
    }
  }
}

void Tensors::handle(const event::TensorKeeper& it) {
  if (const uint32_t id = tensors_.find(it.address)) store_.pieces[id].keeper = it.keeper;
}

void Tensors::handle(const event::PinnedTensor& it) {
  const uint32_t id = segments_.find(it.address);
  if (id == 0) return;
  PieceRow& piece = store_.pieces[id];
  piece.asked_bytes = std::min(std::max(piece.asked_bytes, it.size_bytes), piece.size_bytes);
}

void Tensors::handle(const event::PagedState& it) {
  if (store_.sites[it.site].kind != Kind::managed) return;
  add_piece(segments_,
            {.address = it.address,
             .size_bytes = it.size_bytes,
             .site = it.site,
             .type = PieceType::paged,
             .use = Use::optimizer},
            store_.summary().latest_ns);
}

void Tensors::handle(const event::StreamCaches& it) {
  TensorsRow& row = store_.tensors[device(it.device.value).row];
  if (it.size_bytes < row.stream_bytes) return;
  row.streams = it.streams;
  row.stream_bytes = it.size_bytes;
}

uint64_t Tensors::handle(const event::StepEnd& it) {
  uint64_t& steps = store_.summary().steps;
  for (TensorsRow& row : store_.tensors.rows().subspan(1)) {
    row.step_start_tick = row.ticks;
    if (!it.is_first || steps == 0) continue;
    row.peak.step = row.failure.step = 1;
    for (LevelRow& level : levels_of(store_, row)) level.step = 1;
  }
  // For sites outside any range, growth counts each step as one call.
  ++store_.families[FamilyId::none].calls;
  return steps = it.is_first ? 1 : steps + 1;
}

}  // namespace gpumemtrace::ledger
