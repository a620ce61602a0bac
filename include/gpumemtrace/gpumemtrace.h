/* gpumemtrace's optional API, for C99 and C++11. docs/api.md is its manual.
 *
 * There is nothing to link. Without the preloaded profiler every figure is 0, every text is empty
 * and every status is GPUMEMTRACE_NOT_LOADED. Any thread may call any function. */
#ifndef GPUMEMTRACE_GPUMEMTRACE_H
#define GPUMEMTRACE_GPUMEMTRACE_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
#define GPUMEMTRACE_DEFAULT(value) = value
#define GPUMEMTRACE_NULL nullptr
#define GPUMEMTRACE_CAST(type, value) static_cast<type>(value)
extern "C" {
#else
#define GPUMEMTRACE_DEFAULT(value)
#define GPUMEMTRACE_NULL NULL
#define GPUMEMTRACE_CAST(type, value) ((type)(value))
#endif

/* The device of the thread's current context, or 0 if it has none. The default in C++. */
#define GPUMEMTRACE_CURRENT_DEVICE (-1)
/* For a watch: every device, and pinned and managed memory too. */
#define GPUMEMTRACE_ALL_MEMORY (-2)
#define GPUMEMTRACE_DEVICE int device GPUMEMTRACE_DEFAULT(GPUMEMTRACE_CURRENT_DEVICE)

/* After any but the first two, gpumemtrace_last_error() names the cause. */
typedef enum gpumemtrace_status {
  GPUMEMTRACE_OK = 0,
  GPUMEMTRACE_NOT_LOADED = 1,
  GPUMEMTRACE_INVALID = 2,     /* A bad argument. */
  GPUMEMTRACE_UNAVAILABLE = 3, /* Not now: no context, a stream capture, a failed write. */
  GPUMEMTRACE_OUT_OF_MEMORY = 4
} gpumemtrace_status;

enum { GPUMEMTRACE_PEAK_ALLOCATED = 1, GPUMEMTRACE_PEAK_RESERVED = 2 };
enum { GPUMEMTRACE_SYNCHRONIZE = 1 };

/* One device, at one instant. Peaks are since their last reset. */
typedef struct gpumemtrace_stats {
  int64_t device;
  uint64_t allocated_bytes; /* Live bytes, with a framework's tensors in place of its segments. */
  uint64_t peak_allocated_bytes;
  uint64_t reserved_bytes; /* Live bytes, and what the driver's pools hold idle. */
  uint64_t peak_reserved_bytes;
  uint64_t idle_bytes; /* Reserved and not allocated. */
  uint64_t live_bytes; /* What the driver has handed out, as in the report. */
  uint64_t peak_live_bytes;
  uint64_t pool_idle_bytes;
  uint64_t framework_allocated_bytes;
  uint64_t peak_framework_allocated_bytes;
  uint64_t framework_reserved_bytes;
  uint64_t custom_bytes;
  uint64_t ballast_bytes;
  uint64_t limit_bytes; /* 0: none. */
  uint64_t allocations; /* These two count the driver's blocks. */
  uint64_t frees;
  uint64_t pool_count;
} gpumemtrace_stats;

typedef struct gpumemtrace_pool {
  const char* type; /* "default", "created" or "graph" */
  uint64_t used_bytes;
  uint64_t reserved_bytes;
  uint64_t release_threshold_bytes;
} gpumemtrace_pool;

typedef struct gpumemtrace_moment {
  uint64_t allocated_bytes;
  uint64_t reserved_bytes;
  uint64_t free_bytes;
  uint64_t total_bytes; /* 0: the device could not be asked, and free_bytes means nothing. */
  uint64_t host_rss_bytes;
  uint64_t time_ns;
} gpumemtrace_moment;

typedef struct gpumemtrace_measurement {
  gpumemtrace_moment before;
  gpumemtrace_moment after;
  uint64_t peak_bytes; /* The most that was allocated in between, by any thread. */
  uint64_t peak_reserved_bytes;
  int64_t delta_bytes;
  int64_t host_rss_delta_bytes;
  double elapsed_s;
  int64_t device;
  uint64_t id; /* 0 unless it is under way. */
} gpumemtrace_measurement;

/* What a stretch of code did, less what the suppressions cover. */
typedef struct gpumemtrace_watch {
  uint64_t left_bytes;       /* The sum over the lines that hold more than they did before. */
  uint64_t suppressed_bytes; /* The same sum for the lines that a rule covers. */
  uint64_t rise_bytes;       /* How far one device's allocated bytes rose. 0 for all memory. */
  const char* left_lines;    /* One line of text for each of the largest parts of left_bytes. */
  const char* rise_lines;    /* The same for the lines that held most at any time. */
} gpumemtrace_watch;

typedef enum gpumemtrace_outcome {
  GPUMEMTRACE_CANNOT_VOUCH = 0,
  GPUMEMTRACE_PASSED = 1,
  GPUMEMTRACE_FAILED = 2
} gpumemtrace_outcome;

/* A limit on one figure of a watch. The caller sets `max_bytes`, and is given the rest. */
typedef struct gpumemtrace_limit {
  uint64_t max_bytes;
  uint64_t bytes; /* The figure as it was seen. */
  gpumemtrace_outcome outcome;
  const char* text; /* The lines to blame for a failure, or why the figure is in doubt. */
} gpumemtrace_limit;

/* What the library exports. Call the functions below instead. */
typedef struct gpumemtrace_api {
  const char* (*last_error)(void);
  gpumemtrace_status (*stats)(gpumemtrace_stats*, gpumemtrace_pool*, size_t, int);
  gpumemtrace_status (*reset_peaks)(unsigned, int);
  gpumemtrace_status (*mem_get_info)(uint64_t*, uint64_t*, int);
  gpumemtrace_status (*summary)(const char**, int);
  gpumemtrace_status (*empty_cache)(int);
  gpumemtrace_status (*snapshot)(const char*, const char**);
  gpumemtrace_status (*measure_begin)(gpumemtrace_measurement*, const char*, unsigned, int);
  gpumemtrace_status (*measure_end)(gpumemtrace_measurement*, const char**);
  gpumemtrace_status (*reserve)(uint64_t, int);
  gpumemtrace_status (*release)(int);
  gpumemtrace_status (*set_limit)(uint64_t, int);
  gpumemtrace_status (*parse_size)(const char*, uint64_t*);
  gpumemtrace_status (*block_allocated)(const char*, uint64_t, uint64_t, int);
  gpumemtrace_status (*block_freed)(const char*, uint64_t);
} gpumemtrace_api;

typedef struct gpumemtrace_api2 {
  gpumemtrace_status (*watch_begin)(uint64_t*, int);
  gpumemtrace_status (*watch_end)(uint64_t, gpumemtrace_watch*);
} gpumemtrace_api2;

typedef struct gpumemtrace_api3 {
  gpumemtrace_status (*watch_judge)(uint64_t, gpumemtrace_limit*, gpumemtrace_limit*);
} gpumemtrace_api3;

#if defined(__linux__) && defined(__GNUC__)
/* Weak, so that a glibc before 2.34 needs no -ldl. */
static void* gpumemtrace_dlsym(void*, const char*) __attribute__((weakref("dlsym")));
static char* gpumemtrace_dlerror(void) __attribute__((weakref("dlerror")));

static inline const void* gpumemtrace_table(const char* name, const void** found, int* looked) {
  if (!__atomic_load_n(looked, __ATOMIC_ACQUIRE) && gpumemtrace_dlsym) {
    void* symbol = gpumemtrace_dlsym(GPUMEMTRACE_NULL, name);
    const void* (*get)(void);
    memcpy(&get, &symbol, sizeof get);
    if (get) __atomic_store_n(found, get(), __ATOMIC_RELAXED);
    if (!get && gpumemtrace_dlerror) gpumemtrace_dlerror();
    __atomic_store_n(looked, 1, __ATOMIC_RELEASE);
  }
  return __atomic_load_n(found, __ATOMIC_RELAXED);
}

#define GPUMEMTRACE_FINDER(function, type, name)                  \
  static inline const type* function(void) {                      \
    static const void* found;                                     \
    static int looked;                                            \
    const void* table = gpumemtrace_table(name, &found, &looked); \
    return GPUMEMTRACE_CAST(const type*, table);                  \
  }
#else
#define GPUMEMTRACE_FINDER(function, type, name) \
  static inline const type* function(void) { return GPUMEMTRACE_NULL; }
#endif

GPUMEMTRACE_FINDER(gpumemtrace_find, gpumemtrace_api, "gpumemtrace_api_v1")
GPUMEMTRACE_FINDER(gpumemtrace_find2, gpumemtrace_api2, "gpumemtrace_api_v2")
GPUMEMTRACE_FINDER(gpumemtrace_find3, gpumemtrace_api3, "gpumemtrace_api_v3")

#define GPUMEMTRACE_CALL(function, ...) \
  (gpumemtrace_find() ? gpumemtrace_find()->function(__VA_ARGS__) : GPUMEMTRACE_NOT_LOADED)

static inline int gpumemtrace_is_loaded(void) { return gpumemtrace_find() != GPUMEMTRACE_NULL; }

/* This text, like every other that the API returns, lasts until the thread's next call. */
static inline const char* gpumemtrace_last_error(void) {
  return gpumemtrace_find() ? gpumemtrace_find()->last_error() : "";
}

/* Also fills the first `capacity` of the device's pools. `pools` may be null. */
static inline gpumemtrace_status gpumemtrace_memory_stats(
    gpumemtrace_stats* stats, gpumemtrace_pool* pools GPUMEMTRACE_DEFAULT(nullptr),
    size_t capacity GPUMEMTRACE_DEFAULT(0), GPUMEMTRACE_DEVICE) {
  if (stats) memset(stats, 0, sizeof *stats);
  return GPUMEMTRACE_CALL(stats, stats, pools, capacity, device);
}

#define GPUMEMTRACE_FIGURE(function, field)                        \
  static inline uint64_t function(GPUMEMTRACE_DEVICE) {            \
    gpumemtrace_stats stats;                                       \
    gpumemtrace_memory_stats(&stats, GPUMEMTRACE_NULL, 0, device); \
    return stats.field;                                            \
  }
GPUMEMTRACE_FIGURE(gpumemtrace_memory_allocated, allocated_bytes)
GPUMEMTRACE_FIGURE(gpumemtrace_max_memory_allocated, peak_allocated_bytes)
GPUMEMTRACE_FIGURE(gpumemtrace_memory_reserved, reserved_bytes)
GPUMEMTRACE_FIGURE(gpumemtrace_max_memory_reserved, peak_reserved_bytes)

/* These three leave the report's peaks alone. */
static inline gpumemtrace_status gpumemtrace_reset_peak_memory_stats(GPUMEMTRACE_DEVICE) {
  return GPUMEMTRACE_CALL(reset_peaks, GPUMEMTRACE_PEAK_ALLOCATED | GPUMEMTRACE_PEAK_RESERVED,
                          device);
}
static inline gpumemtrace_status gpumemtrace_reset_max_memory_allocated(GPUMEMTRACE_DEVICE) {
  return GPUMEMTRACE_CALL(reset_peaks, GPUMEMTRACE_PEAK_ALLOCATED, device);
}
static inline gpumemtrace_status gpumemtrace_reset_max_memory_reserved(GPUMEMTRACE_DEVICE) {
  return GPUMEMTRACE_CALL(reset_peaks, GPUMEMTRACE_PEAK_RESERVED, device);
}

/* Needs a context on the device, and never makes one. */
static inline gpumemtrace_status gpumemtrace_mem_get_info(uint64_t* free_bytes,
                                                          uint64_t* total_bytes,
                                                          GPUMEMTRACE_DEVICE) {
  if (free_bytes) *free_bytes = 0;
  if (total_bytes) *total_bytes = 0;
  return GPUMEMTRACE_CALL(mem_get_info, free_bytes, total_bytes, device);
}

static inline const char* gpumemtrace_memory_summary(GPUMEMTRACE_DEVICE) {
  const char* text = "";
  (void)GPUMEMTRACE_CALL(summary, &text, device);
  return text;
}

/* Gives back what the driver's pools hold idle. */
static inline gpumemtrace_status gpumemtrace_empty_cache(GPUMEMTRACE_DEVICE) {
  return GPUMEMTRACE_CALL(empty_cache, device);
}

/* Writes a JSON report of the process as it is now, with all its devices. */
static inline gpumemtrace_status gpumemtrace_snapshot(const char* path) {
  return GPUMEMTRACE_CALL(snapshot, path, GPUMEMTRACE_NULL);
}

/* These two enclose a region of the report. Like NVTX's push and pop, they nest on one thread. */
static inline gpumemtrace_status gpumemtrace_measure_begin(gpumemtrace_measurement* measurement,
                                                           const char* tag,
                                                           unsigned flags GPUMEMTRACE_DEFAULT(0),
                                                           GPUMEMTRACE_DEVICE) {
  if (measurement) memset(measurement, 0, sizeof *measurement);
  return GPUMEMTRACE_CALL(measure_begin, measurement, tag, flags, device);
}
/* `message`, unless null, is given the result as one line. */
static inline gpumemtrace_status gpumemtrace_measure_end(
    gpumemtrace_measurement* measurement, const char** message GPUMEMTRACE_DEFAULT(nullptr)) {
  if (message) *message = "";
  return GPUMEMTRACE_CALL(measure_end, measurement, message);
}

/* A watch encloses a test. Watches may overlap, and any thread may end one. Naming the lines can
   take a second, which a null `result` saves. Figures that are in doubt are UNAVAILABLE. */
static inline gpumemtrace_status gpumemtrace_watch_begin(uint64_t* id, GPUMEMTRACE_DEVICE) {
  if (id) *id = 0;
  return gpumemtrace_find2() ? gpumemtrace_find2()->watch_begin(id, device)
                             : GPUMEMTRACE_NOT_LOADED;
}
static inline gpumemtrace_status gpumemtrace_watch_end(uint64_t id, gpumemtrace_watch* result) {
  if (result) {
    memset(result, 0, sizeof *result);
    result->left_lines = result->rise_lines = "";
  }
  return gpumemtrace_find2() ? gpumemtrace_find2()->watch_end(id, result) : GPUMEMTRACE_NOT_LOADED;
}
/* Ends a watch with a verdict on what it left behind and on how far it rose. Either may be null.
   What one device's watch left is its net change, so a test may keep as much as it frees. */
static inline gpumemtrace_status gpumemtrace_watch_judge(uint64_t id, gpumemtrace_limit* left,
                                                         gpumemtrace_limit* rise) {
  return gpumemtrace_find3() ? gpumemtrace_find3()->watch_judge(id, left, rise)
                             : GPUMEMTRACE_NOT_LOADED;
}

/* Adds to the device's ballast. Release gives all of it back. */
static inline gpumemtrace_status gpumemtrace_reserve(uint64_t size_bytes, GPUMEMTRACE_DEVICE) {
  return GPUMEMTRACE_CALL(reserve, size_bytes, device);
}
static inline gpumemtrace_status gpumemtrace_release(GPUMEMTRACE_DEVICE) {
  return GPUMEMTRACE_CALL(release, device);
}

/* Allocations past the cap fail as out of memory. 0 removes it. */
static inline gpumemtrace_status gpumemtrace_set_limit(uint64_t size_bytes, GPUMEMTRACE_DEVICE) {
  return GPUMEMTRACE_CALL(set_limit, size_bytes, device);
}

/* For a custom pool. An address need only be unique within its pool, so an offset will do. Only a
   device address lets the block count as in use, in place of the memory that holds it. */
static inline gpumemtrace_status gpumemtrace_block_allocated(const char* pool, uint64_t address,
                                                             uint64_t size_bytes,
                                                             GPUMEMTRACE_DEVICE) {
  return GPUMEMTRACE_CALL(block_allocated, pool, address, size_bytes, device);
}
static inline gpumemtrace_status gpumemtrace_block_freed(const char* pool, uint64_t address) {
  return GPUMEMTRACE_CALL(block_freed, pool, address);
}

#undef GPUMEMTRACE_CALL
#undef GPUMEMTRACE_CAST
#undef GPUMEMTRACE_FINDER
#undef GPUMEMTRACE_DEFAULT
#undef GPUMEMTRACE_DEVICE
#undef GPUMEMTRACE_FIGURE
#undef GPUMEMTRACE_NULL

#ifdef __cplusplus
}
#endif
#endif
