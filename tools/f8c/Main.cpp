#include "tools/f8c/CommandLine.h"

int main(int argc, char **argv) { return f8c::cli::runCommandLine({argv, argv + argc}); }
