// Walks the collector's lists in place. gc.get_objects() would copy them, and cannot be stopped.
#include "preload/python/heap.h"

#include <cstring>

namespace gpumemtrace::preload::python {
namespace {

using ledger::Keeper;

// It lies just before each object that the collector knows, and links that into a ring.
struct Link {
  static constexpr uintptr_t flags = 3;
  uintptr_t next_and_flags;
  uintptr_t previous_and_flags;

  Link* next() const { return reinterpret_cast<Link*>(next_and_flags & ~flags); }
  Link* previous() const { return reinterpret_cast<Link*>(previous_and_flags & ~flags); }
  PyObject* object() { return reinterpret_cast<PyObject*>(this + 1); }
};

struct Generation {
  Link ring;
  int threshold;
  int count;
};

// The three generations lie side by side. That of gc.freeze() follows them, up to 3.13 after a
// pointer to the first.
std::array<Link*, 4> rings() {
  const Object youngest = build("[]");
  if (!youngest) throw std::bad_alloc();
  auto* first =
      reinterpret_cast<Generation*>((reinterpret_cast<Link*>(youngest.get()) - 1)->next());
  auto** after = reinterpret_cast<Generation**>(first + 3);
  auto* frozen = reinterpret_cast<Generation*>(*after == first ? after + 1 : after);
  return {&first[0].ring, &first[1].ring, &first[2].ring, &frozen->ring};
}

uintptr_t address_of(const PyObject* object) { return reinterpret_cast<uintptr_t>(object); }

// The upper half of the word holds flags in some versions.
uint32_t references_to(const PyObject* object) {
  uint32_t count = 0;
  std::memcpy(&count, object, sizeof count);
  return count;
}

// Goes on for as long as `visit` returns true. An object that is being destroyed is left out.
bool for_each_object(Deadline& deadline, auto&& visit) {
  for (Link* ring : rings()) {
    for (Link* link = ring->previous(); link != ring; link = link->previous()) {
      if (deadline.has_passed()) return false;
      if (references_to(link->object()) != 0 && !visit(link->object())) return false;
    }
  }
  return true;
}

// Two bytes for each of the collector's objects, found by its address. These objects are at least
// 32 bytes apart, so the table is a sixteenth of the size of the memory that they lie in.
class Marks {
 public:
  struct Mark {
    static constexpr uint16_t most_references = (1 << 11) - 1;
    uint16_t is_known : 1;
    uint16_t word : 2;  // Where in its 32 bytes the object starts. A smaller one may share them.
    uint16_t is_reached : 1;
    uint16_t is_behind_exception : 1;
    uint16_t references : 11;  // From other objects of the collector's.
  };

  Mark& add(const PyObject* object) {
    if (find_page(object) == nullptr)
      latest_page_ = (pages_[latest_key_] = std::make_unique<Page>()).get();
    Mark& mark = (*latest_page_)[place_of(object)];
    mark.is_known = 1;
    mark.word = word_of(object);
    return mark;
  }

  Mark* find(const PyObject* object) {
    Page* page = find_page(object);
    Mark* mark = page != nullptr ? &(*page)[place_of(object)] : nullptr;
    return mark != nullptr && mark->is_known != 0 && mark->word == word_of(object) ? mark : nullptr;
  }

 private:
  static constexpr size_t marks_per_page = 512;
  using Page = std::array<Mark, marks_per_page>;
  static unsigned word_of(const PyObject* object) { return address_of(object) / 8 % 4; }
  static size_t place_of(const PyObject* object) {
    return address_of(object) / 32 % marks_per_page;
  }
  Page* find_page(const PyObject* object) {
    const uint64_t key = address_of(object) / 32 / marks_per_page;
    if (std::exchange(latest_key_, key) == key) return latest_page_;
    const auto found = pages_.find(key);
    return latest_page_ = found != pages_.end() ? found->second.get() : nullptr;
  }

  Map<uint64_t, std::unique_ptr<Page>> pages_;
  uint64_t latest_key_ = 0;
  Page* latest_page_ = nullptr;
};

// Finds what is reachable as the collector does: an object that has more references than the other
// objects account for is held from outside them, by a running frame or by native code.
class Reachability {
 public:
  explicit Reachability(Deadline& deadline) : deadline_(deadline) {}

  bool find(const Object& exception) {
    const auto add = [&](PyObject* object) { return marks_.add(object).is_known != 0; };
    const auto count = [&](PyObject* object) { return traverse(object, count_one, this) == 0; };
    if (!for_each_object(deadline_, add) || !for_each_object(deadline_, count)) return false;

    // These count as reached, so that the walk from the roots stops at them.
    const std::vector<PyObject*> tracebacks = claim_tracebacks(exception);
    const auto reach_if_root = [&](PyObject* object) {
      const Marks::Mark* mark = marks_.find(object);
      const bool is_root = mark != nullptr && (mark->references != references_to(object) ||
                                               mark->references == Marks::Mark::most_references);
      return !is_root || (reach_one(object, this) == 0 && reach_pending());
    };
    if (!for_each_object(deadline_, reach_if_root)) return false;
    is_behind_exception_ = true;
    pending_ = tracebacks;
    return reach_pending();
  }

  Keeper keeper_of(const PyObject* object) {
    const Marks::Mark* mark = marks_.find(object);
    if (mark == nullptr) return Keeper::none;
    if (mark->is_reached == 0) return Keeper::cycle;
    return mark->is_behind_exception != 0 ? Keeper::exception : Keeper::none;
  }

 private:
  static int count_one(PyObject* object, void* state) {
    auto& self = *static_cast<Reachability*>(state);
    Marks::Mark* mark = self.marks_.find(object);
    if (mark != nullptr && mark->references < Marks::Mark::most_references) ++mark->references;
    return self.deadline_.has_passed() ? 1 : 0;
  }

  // A few levels of recursion keep the members of a long list from all waiting in `pending_`.
  static int reach_one(PyObject* object, void* state) {
    constexpr int most_depth = 8;
    auto& self = *static_cast<Reachability*>(state);
    if (self.deadline_.has_passed()) return 1;
    Marks::Mark* mark = self.marks_.find(object);
    if (mark == nullptr || mark->is_reached != 0) return 0;
    mark->is_reached = 1;
    mark->is_behind_exception = self.is_behind_exception_ ? 1 : 0;
    if (self.depth_ == most_depth) {
      self.pending_.push_back(object);
      return 0;
    }
    const Scoped deeper(self.depth_, self.depth_ + 1);
    return traverse(object, reach_one, state);
  }

  bool reach_pending() {
    while (!pending_.empty()) {
      PyObject* object = pending_.back();
      pending_.pop_back();
      if (traverse(object, reach_one, this) != 0) return false;
    }
    return true;
  }

  std::vector<PyObject*> claim_tracebacks(Object exception) {
    std::vector<PyObject*> claimed;
    // A program can tie its exceptions into a ring.
    for (int left = 1000; left > 0 && exception.is_a(*api().PyExc_BaseException); --left) {
      for (Object it = Object::own(api().PyException_GetTraceback(exception.get())); it;
           it = it.attribute("tb_next")) {
        Marks::Mark* mark = marks_.find(it.get());
        if (mark == nullptr || mark->is_reached != 0) break;
        mark->is_reached = 1;
        claimed.push_back(it.get());
      }
      exception = context_of(exception);
    }
    return claimed;
  }

  Deadline& deadline_;
  Marks marks_;
  std::vector<PyObject*> pending_;
  int depth_ = 0;
  bool is_behind_exception_ = false;
};

}  // namespace

bool for_each_instance(std::initializer_list<Object> classes, Deadline& deadline,
                       const std::function<void(const Object&)>& visit) {
  // Most objects are of a few types, and these are some that are known to be unwanted.
  std::array<const PyObject*, 61> unwanted{};
  return for_each_object(deadline, [&](PyObject* object) {
    const PyObject* type = type_of(object);
    const PyObject*& known = unwanted[address_of(type) % unwanted.size()];
    if (known == type) return true;
    const Object candidate = Object::share(object);
    if (std::ranges::any_of(classes, [&](const Object& it) { return candidate.is_a(it); })) {
      visit(candidate);
    } else {
      known = type;
    }
    return true;
  });
}

bool for_each_keeper(const Object& of_class, const Object& exception, Deadline& deadline,
                     const std::function<void(const Object&, Keeper)>& visit) {
  Reachability reachability(deadline);
  return reachability.find(exception) &&
         for_each_instance({of_class}, deadline,
                           [&](const Object& it) { visit(it, reachability.keeper_of(it.get())); });
}

}  // namespace gpumemtrace::preload::python
