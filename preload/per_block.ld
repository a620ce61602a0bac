/* Puts the functions that every block of an allocator runs through side by side. A framework's own
   work pushes them out of the processor's caches between two blocks, and a few adjacent pages come
   back faster than many scattered ones. A name that matches nothing only costs some speed. */
SECTIONS {
  .text.per_block : {
    *(.text.*c1027reportMemoryUsageToProfiler* .text.*Engine17evaluate_function*)
    *(.text.*preload21find_python_functions* .text.*preload20wake_agent_if_wanted*)
    *(.text.*15block_allocated*)
    *(.text.*preload9add_block* .text.*Recorder13capture_stack* .text.*Unwinder9recognise*)
    *(.text.*Interpreter20end_of_native_frames* .text.*Interpreter15innermost_frame*)
    *(.text.*Interpreter4walkIZNKS1_11fingerprint*)
    *(.text.*EventClock6anchor*)
    *(.text._ZN11gpumemtrace7preload8Recorder4site* .text.*15scope_of_thread*)
    *(.text.*preload13state_purpose* .text.*17first_argument_at*)
    *(.text._ZN11gpumemtrace7preload11block_freed* .text.*preload12remove_block* .text.*12note_release*)
    *(.text.*BlockTable10find_shard*)
    *(.text.*Ledger6handleERKNS0_5event10Allocation* .text.*Ledger6handleERKNS0_5event4Free*)
  }
} INSERT BEFORE .text;
