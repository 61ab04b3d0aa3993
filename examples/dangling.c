// Reads through a pointer to a freed block, which malloc has since handed out again.
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  int *balance = malloc(sizeof *balance);
  *balance = 100;
  free(balance);

  int *age = malloc(sizeof *age);
  *age = 37;
  printf("the balance is %d\n", *balance);
  free(age);
}
