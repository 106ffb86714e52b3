// Python with its interpreter in a shared library.
int Py_BytesMain(int, char **);

int main(int count, char **arguments) { return Py_BytesMain(count, arguments); }
