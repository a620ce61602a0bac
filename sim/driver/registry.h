// Owns the objects behind one type of handle, and tells live handles from stale ones.
#pragma once

#include <memory>
#include <unordered_map>

#include "driver/books.h"
#include "driver/call.h"

namespace sim {

/// A handle is its object's address, so a destroyed handle's value soon comes back.
template <class Handle, class Object>
class Registry {
 public:
  /// `counter` is where the books count these handles, if they do.
  explicit Registry(Tally Books::*counter = nullptr) : counter_{counter} {}

  static Handle handle_of(Object* object) { return reinterpret_cast<Handle>(object); }

  Object& add(Object value) {
    auto object = std::make_unique<Object>(std::move(value));
    const Handle handle = handle_of(object.get());
    if (counter_ != nullptr) (books().*counter_).add(1);
    return *(objects_[handle] = std::move(object));
  }

  /// Adds `value` and gives the caller its handle.
  Object& create(Handle* handle, Object value) {
    require(handle != nullptr);
    Object& object = add(std::move(value));
    *handle = handle_of(&object);
    return object;
  }

  Object& get(Handle handle, CUresult status = CUDA_ERROR_INVALID_HANDLE) const {
    const auto found = objects_.find(handle);
    require(found != objects_.end(), status);
    return *found->second;
  }

  void erase(Object& object, Cause cause = Cause::program) {
    if (counter_ != nullptr) (books().*counter_).remove(1, cause);
    objects_.erase(handle_of(&object));
  }

  /// A copy, so that the caller may erase as it goes.
  std::vector<Object*> owned_by(const Context& context) const {
    std::vector<Object*> owned;
    for (const auto& entry : objects_) {
      if (entry.second->context == &context) owned.push_back(entry.second.get());
    }
    return owned;
  }

 private:
  Tally Books::*counter_;
  std::unordered_map<Handle, std::unique_ptr<Object>> objects_;
};

}  // namespace sim
