/* Puts the functions that every block of an allocator runs through side by side. A framework's own
   work pushes them out of the processor's caches between two blocks, and a few adjacent pages come
   back faster than many scattered ones. A name that matches nothing only costs some speed. */
SECTIONS {
  .text.per_block : {
    *(.text.*c1027reportMemoryUsageToProfiler* .text.*Engine17evaluate_function*)
    *(.text.*preload21find_python_functions* .text.*preload20wake_agent_if_wanted*)
    *(.text._ZN11gpumemtrace7preload15block_allocated* .text.*preload6recordIZNS0_15block_allocated*)
    *(.text.*preload9add_block* .text.*Recorder13capture_stack* .text.*17add_autograd_node* .text.*Unwinder6unwindE*)
    *(.text.*Interpreter20end_of_native_frames* .text.*Interpreter15innermost_frame*)
    *(.text.*Interpreter11fingerprint* .text.*Interpreter4walkIZNKS1_11fingerprint*)
    *(.text.*EventClock6anchor* .text.*preload12_GLOBAL__N_16define*)
    *(.text._ZN11gpumemtrace7preload8Recorder4site* .text.*15scope_of_thread*)
    *(.text.*preload13state_purpose* .text.*17first_argument_at*)
    *(.text._ZN11gpumemtrace7preload11block_freed* .text.*preload12remove_block* .text.*12note_release*)
    *(.text.*Ledger6handleERKNS0_5event10Allocation* .text.*Ledger6handleERKNS0_5event4Free*)
    *(.text._ZN11gpumemtrace6ledger6Ledger9end_block* .text.*Ledger14raise_reserved*)
    *(.text.*Segments4find* .text.*Segments5place* .text.*Segments5leave* .text.*Segments13find_or_claim*)
    *(.text.*Sites4rise* .text.*Sites4fall* .text.*Sites16count_allocation* .text.*Sites9count_end*)
    *(.text.*Trends4rise* .text.*Trends4fall* .text.*InUse7enqueue* .text.*ledger13settle_change*)
    *(.text.*ledger12raise_bucket* .text.*Peaks3now* .text.*Peaks5raise* .text.*ledger12_GLOBAL__N_14lift*)
    *(.text.*Tensors3add* .text.*Tensors3end* .text.*Tensors6device* .text.*Tensors9add_piece*)
    *(.text.*Tensors9end_piece* .text.*Tensors10note_level* .text.*Tensors12keep_or_drop*)
  }
} INSERT BEFORE .text;
