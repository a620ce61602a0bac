// A program that tells whether CUDA is there by a weak symbol.
#include <stdio.h>

int cuInit(unsigned flags) __attribute__((weak));

int main(void) {
  for (int round = 0; round < 2 && cuInit != NULL; ++round) printf("cuInit=%d\n", cuInit(0));
  return 0;
}
