// A plug-in with a stub of its own, which it reaches by a tail call. No address of the plug-in's is
// then on the stack.
int cuInit(unsigned flags) { return ANSWER + (int)flags; }

int start(void) { return cuInit(0); }
