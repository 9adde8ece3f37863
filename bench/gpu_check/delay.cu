// Keeps the stream busy for some tens of microseconds, and touches next to no memory.
//
// On an idle stream, the time between two events would include Python's time to launch the
// kernel between them. Behind this delay, the events and the kernel are all queued before any runs.

extern "C" __global__ void delay(unsigned int* state) {
  unsigned int value = *state;
  for (int step = 0; step < 16384; ++step) value = (value ^ value >> 7) * 2654435761u + 1;
  *state = value;
}
