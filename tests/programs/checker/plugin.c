int read_and_add(volatile char *zero) { return *zero + NUMBER; }
