// A library that calls the program back from its destructor, where dlclose holds the loader's lock.
void (*on_close)();

__attribute__((destructor)) static void closing() { on_close(); }
