//! Names kernel frames: the kernel's own code, modules, and BPF programs.
//!
//! No frame holds a run-time address, which would give the kernel's random placement away.
//! `/proc/kallsyms` is read once, and again only for a frame in a new module.

mod programs;
mod table;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::ops::{ControlFlow, Range};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use object::LittleEndian as LE;
use object::elf::FileHeader64;
use object::read::elf::NoteIterator;

use crate::inspect::build_id;
use crate::inspect::spelling::hex;
use crate::profile::{Frame, FrameKind, Line, Module};
use programs::BpfPrograms;
use table::{KernelSymbol, KernelSymbolTable};

/// A line of `/proc/modules`.
struct Loaded {
    name: String,
    size: u64,
    symbols: Option<(Arc<Module>, KernelSymbolTable)>,
}

pub struct KernelNames {
    /// Where `proc` and `sys` are.
    root: PathBuf,
    kernel: Arc<Module>,
    bpf: Arc<Module>,
    /// The kernel's own code and its symbols, once read.
    core: Option<(Range<u64>, KernelSymbolTable)>,
    /// By the address of their code.
    modules: BTreeMap<u64, Loaded>,
    /// Whether the list of modules has been read for a frame of this window.
    modules_listed: bool,
    programs: BpfPrograms,
    /// Whether an address outside the kernel's own code has been asked for, and may be cached.
    named_outside: bool,
    changed: bool,
}

impl KernelNames {
    pub fn new() -> Self {
        Self::under(Path::new("/"))
    }

    fn under(root: &Path) -> Self {
        Self {
            root: root.into(),
            kernel: module("kernel", &root.join("sys/kernel/notes")),
            bpf: Arc::new(Module::named("[bpf]")),
            core: None,
            modules: BTreeMap::new(),
            modules_listed: false,
            programs: BpfPrograms::default(),
            named_outside: false,
            changed: false,
        }
    }

    /// Why kernel frames will have no names, and what to do about it.
    pub fn warning(&self) -> Option<String> {
        let mut first = None;
        each_symbol(&self.root, |symbol| {
            first = symbol.is_code.then_some(symbol.address);
            first.map_or(ControlFlow::Continue(()), |_| ControlFlow::Break(()))
        });
        let setting = fs::read_to_string(self.root.join("proc/sys/kernel/kptr_restrict"));
        let cause = match (first, setting.as_deref().map(str::trim)) {
            (Some(1..), _) => return None,
            (Some(0), Ok("2")) => {
                "kernel.kptr_restrict is 2, which hides addresses even from root; \
                 run `sysctl kernel.kptr_restrict=1`"
            }
            (Some(0), _) => "/proc/kallsyms hides its addresses; run as root or with CAP_SYSLOG",
            (None, _) => {
                "/proc/kallsyms is missing or empty; use a kernel with CONFIG_KALLSYMS, \
                 and do not mask that file"
            }
        };
        Some(format!("kernel frames have no names: {cause}"))
    }

    /// Takes note of generated code, from a `KSYMBOL` record.
    pub fn register(&mut self, address: u64, length: u32, name: &str) {
        self.programs.insert(address, length, name);
        self.changed = true;
    }

    pub fn unregister(&mut self, address: u64) {
        self.programs.retire(address);
    }

    /// Call it once a window. It says whether frames given out before may now be wrong.
    pub fn refresh(&mut self) -> bool {
        self.changed |= self.programs.age();
        if self.named_outside {
            self.list_modules();
        }
        self.modules_listed = false;
        std::mem::take(&mut self.changed) && self.named_outside
    }

    /// Reads the symbols, unless that has been done. The first frame would do so too.
    pub fn prepare(&mut self) {
        if self.core.is_none() {
            self.list_modules();
            self.read_symbols();
        }
    }

    pub fn name(&mut self, address: u64) -> Frame {
        self.prepare();
        if let Some((code, table)) = &mut self.core
            && code.contains(&address)
        {
            return frame(&self.kernel, address - code.start, table.name(address));
        }
        self.named_outside = true;
        if let Some((name, offset)) = self.programs.find(address) {
            let is_bpf = name.starts_with("bpf_");
            let module = if is_bpf { &self.bpf } else { &self.kernel };
            return frame(module, offset, Some(name.into()));
        }
        self.name_in_module(address)
            .unwrap_or_else(|| frame(&self.kernel, 0, None))
    }

    fn name_in_module(&mut self, address: u64) -> Option<Frame> {
        if !std::mem::replace(&mut self.modules_listed, true) {
            self.list_modules();
        }
        let (&start, loaded) = self.modules.range(..=address).next_back()?;
        let offset = Some(address - start).filter(|&offset| offset < loaded.size)?;
        if loaded.symbols.is_none() {
            self.read_symbols();
        }
        let (module, table) = self.modules.get_mut(&start)?.symbols.as_mut()?;
        Some(frame(module, offset, Some(table.name(address)?)))
    }

    /// Brings the list of modules up to date, keeping the symbols of those that stayed.
    fn list_modules(&mut self) {
        let text = fs::read_to_string(self.root.join("proc/modules")).unwrap_or_default();
        let mut before = std::mem::take(&mut self.modules);
        for (start, new) in text.lines().filter_map(parse_module) {
            let old = before.remove(&start);
            let old = old.filter(|old| old.name == new.name && old.size == new.size);
            self.changed |= old.is_none() && self.named_outside;
            self.modules.insert(start, old.unwrap_or(new));
        }
        self.changed |= !before.is_empty();
    }

    /// One pass over kallsyms, for everything whose symbols we lack.
    fn read_symbols(&mut self) {
        let first_pass = self.core.is_none();
        let (mut code, mut core) = (0..0, KernelSymbolTable::default());
        let mut generated = Vec::new();
        let unread = self.modules.values().filter(|m| m.symbols.is_none());
        let mut wanted: HashMap<_, _> = unread.map(|m| (m.name.clone(), Vec::new())).collect();
        each_symbol(&self.root, |symbol| {
            let KernelSymbol { address, name, .. } = symbol;
            match symbol.module {
                // With addresses hidden, the rest is no more use than this.
                _ if address == 0 && symbol.is_code => return ControlFlow::Break(()),
                None if !first_pass || code.end != 0 => {}
                // On arm64 it is listed as data.
                None if name == "_etext" => code.end = address,
                None if !symbol.is_code => {}
                None => {
                    if name == "_stext" {
                        code.start = address;
                    }
                    core.push(address, name);
                }
                Some("bpf") if first_pass => generated.push((address, name.to_owned())),
                Some(module) => {
                    if let Some(symbols) = wanted.get_mut(module) {
                        let name = if symbol.is_code { name } else { "" };
                        symbols.push((address, Box::<str>::from(name)));
                    }
                }
            }
            ControlFlow::Continue(())
        });

        if first_pass {
            core.seal();
            self.core = Some((if code.start == 0 { 0..0 } else { code }, core));
            self.add_earlier_programs(&generated);
        }
        for loaded in self.modules.values_mut() {
            if let Some(mut symbols) = wanted.remove(&loaded.name) {
                let folder = self.root.join("sys/module").join(&loaded.name);
                let module = module(&loaded.name, &folder.join("notes/.note.gnu.build-id"));
                symbols.extend(stubs(&folder).map(|start| (start, Box::from(&*module.path))));
                symbols.sort_unstable();
                let mut table = KernelSymbolTable::default();
                for (address, name) in symbols {
                    table.push(address, &name);
                }
                table.seal();
                loaded.symbols = Some((module, table));
            }
        }
    }

    /// Adds the programs that were loaded before `KSYMBOL` records began.
    fn add_earlier_programs(&mut self, symbols: &[(u64, String)]) {
        if symbols.is_empty() {
            return;
        }
        let lengths = programs::loaded_lengths();
        for (address, name) in symbols {
            if let Some(&length) = lengths.get(address) {
                self.programs.insert(*address, length, name);
            }
        }
    }
}

fn each_symbol(root: &Path, mut visit: impl FnMut(KernelSymbol) -> ControlFlow<()>) {
    let Ok(file) = File::open(root.join("proc/kallsyms")) else {
        return;
    };
    let mut reader = BufReader::new(file);
    let mut line = Vec::new();
    while reader.read_until(b'\n', &mut line).is_ok_and(|n| n > 0) {
        if let Some(symbol) = str::from_utf8(&line).ok().and_then(KernelSymbol::parse)
            && visit(symbol).is_break()
        {
            return;
        }
        line.clear();
    }
}

/// Reads `name size users dependents state address`.
fn parse_module(line: &str) -> Option<(u64, Loaded)> {
    let mut fields = line.split_ascii_whitespace();
    let loaded = Loaded {
        name: fields.next()?.into(),
        size: fields.next()?.parse().ok()?,
        symbols: None,
    };
    let start = u64::from_str_radix(fields.nth(3)?.strip_prefix("0x")?, 16).ok()?;
    (start != 0).then_some((start, loaded))
}

/// Where an arm64 module's stubs begin. They follow its last function, and have no symbols.
fn stubs(folder: &Path) -> Option<u64> {
    let text = fs::read_to_string(folder.join("sections/.plt")).ok()?;
    let start = u64::from_str_radix(text.trim().strip_prefix("0x")?, 16).ok()?;
    (start != 0).then_some(start)
}

fn module(name: &str, notes: &Path) -> Arc<Module> {
    let notes = fs::read(notes).unwrap_or_default();
    let notes = NoteIterator::<FileHeader64<LE>>::new(LE, 4, &notes).ok();
    Arc::new(Module {
        path: format!("[{name}]").into(),
        build_id: hex(notes.and_then(build_id).unwrap_or_default()).into(),
    })
}

/// Without a name, a frame is called by its module.
fn frame(module: &Arc<Module>, offset: u64, name: Option<Arc<str>>) -> Frame {
    Frame {
        kind: FrameKind::Kernel,
        module: Some(module.clone()),
        offset,
        lines: [Line::function(name.unwrap_or_else(|| module.path.clone()))].into(),
    }
}

/// The text of `/proc/kallsyms`.
#[cfg(feature = "internals")]
pub fn fuzz(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let symbols: Vec<_> = text.lines().filter_map(KernelSymbol::parse).collect();
    let mut table = KernelSymbolTable::default();
    for symbol in &symbols {
        table.push(symbol.address, symbol.name);
    }
    table.seal();
    for symbol in &symbols {
        let name = table.name(symbol.address.saturating_add(1));
        assert!(name.is_none_or(|name| name.len() <= crate::inspect::MAX_TEXT));
    }
}
