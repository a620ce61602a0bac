// Built twice, with frames of two sizes, for the unwinder's test of dlclose.
void call_back(void (*function)(void)) {
  volatile char room[FRAME_BYTES];
  room[0] = 1;
  function();
  room[1] = room[0];
}
