//! Go, Python and JIT code, against the real runtimes.

mod go;
mod jit;
mod python;
