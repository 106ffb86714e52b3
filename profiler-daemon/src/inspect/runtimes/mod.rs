//! Code that its runtime describes: Go's `.gopclntab`, which is read before any unwind data, symbols
//! or DWARF, and .NET's assemblies.

pub mod dotnet;
mod go;

pub use go::labels::layout as label_layout;
pub use go::rules::{GoRules as TableRules, compile};
pub use go::{GoFunction as TableFunction, GoTable as FunctionTable};
