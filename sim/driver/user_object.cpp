// Counts the references that the program and each graph hold to user objects.
#include "driver/user_object.h"

#include <climits>

#include "driver/graph.h"
#include "driver/launch.h"

namespace sim {
namespace {

auto& objects = *new std::map<CUuserObject, std::weak_ptr<void>>;
auto& held_by_program = *new UserObjects;

void retain(UserObjects& holder, CUuserObject handle, unsigned count) {
  const auto found = objects.find(handle);
  require(found != objects.end() && count != 0 && count <= INT_MAX);
  holder[handle].object = found->second.lock();
  holder[handle].count += count;
}

void release_user_object(UserObjects& holder, CUuserObject handle, unsigned count) {
  const auto found = holder.find(handle);
  require(found != holder.end() && count != 0 && count <= found->second.count);
  found->second.count -= count;
  if (found->second.count == 0) holder.erase(found);
}

void run_destructor(Step* destructor) {
  destructor->action();
  objects.erase(reinterpret_cast<CUuserObject>(destructor));
  delete destructor;
}

void create_user_object(CUuserObject* handle, void* data, CUhostFn destructor, unsigned count,
                        unsigned flags) {
  require(handle != nullptr && count != 0 && count <= INT_MAX);
  require(flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
  const std::shared_ptr<Step> object{new Step{host_step(destructor, data)}, run_destructor};
  *handle = reinterpret_cast<CUuserObject>(object.get());
  objects[*handle] = object;
  retain(held_by_program, *handle, count);
}

void retain_in_graph(CUgraph graph, CUuserObject handle, unsigned count, unsigned flags) {
  require(flags <= CU_GRAPH_USER_OBJECT_MOVE);
  const bool moves = flags == CU_GRAPH_USER_OBJECT_MOVE;
  const auto held = held_by_program.find(handle);
  require(!moves || (held != held_by_program.end() && count <= held->second.count));
  retain(get_graph(graph).user_objects, handle, count);
  if (moves) release_user_object(held_by_program, handle, count);
}

}  // namespace
}  // namespace sim

using namespace sim;
SIM_EXPORT(cuUserObjectCreate, , 11030, 5, create_user_object);
SIM_EXPORT(cuUserObjectRetain, , 11030, 2, [](auto... all) { retain(held_by_program, all...); });
SIM_EXPORT(cuUserObjectRelease, , 11030, 2,
           [](auto... all) { release_user_object(held_by_program, all...); });
SIM_EXPORT(cuGraphRetainUserObject, , 11030, 4, retain_in_graph);
SIM_EXPORT(cuGraphReleaseUserObject, , 11030, 3, [](auto graph, auto... rest) {
  release_user_object(get_graph(graph).user_objects, rest...);
});
