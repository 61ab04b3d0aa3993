// Frees the head of a list, and so loses the rest.
#include <stdlib.h>

struct node {
  struct node *next;
  char name[32];
};

static struct node *push(struct node *list) {
  struct node *node = calloc(1, sizeof *node);
  node->next = list;
  return node;
}

int main(void) {
  struct node *list = NULL;
  for (int i = 0; i < 4; i++) list = push(list);
  free(list);
}
