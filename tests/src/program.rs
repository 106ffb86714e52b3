//! The programs that tests profile, built from their sources in tests/programs.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::{Mutex, PoisonError};

use tempfile::TempDir;

use crate::{guest, run, tool};

/// A file in a temporary folder of its own, which any user may read.
pub struct Program {
    path: PathBuf,
    _folder: TempDir,
}

impl Program {
    /// `NAME.c`, optimized, with debug info and no frame pointers. In a guest, it is a copy of what
    /// tests/guest/programs.txt lists under that name.
    #[track_caller]
    pub fn build(name: &str) -> Self {
        let program = Self::reserve(name);
        if !guest::is_inside() {
            // A file that this process wrote could still be open in another thread's fork, and
            // so be too busy to run.
            run(tool("cp").arg(Self::built_once(name)).arg(&program.path)).success();
            return program;
        }
        fs::copy(Path::new("/programs").join(name), &program.path)
            .unwrap_or_else(|error| panic!("is {name} in tests/guest/programs.txt? {error}"));
        program
    }

    /// A path to the one build of `NAME.c`, which has no name left and so goes with this process.
    #[track_caller]
    fn built_once(name: &str) -> String {
        static BUILT: Mutex<BTreeMap<String, File>> = Mutex::new(BTreeMap::new());
        let mut built = BUILT.lock().unwrap_or_else(PoisonError::into_inner);
        let file = built.entry(name.into()).or_insert_with(|| {
            let args = ["-O2", "-g", "-fomit-frame-pointer", &format!("{name}.c")];
            File::open(Self::compile(name, "gcc", &args).path()).unwrap()
        });
        format!("/proc/{}/fd/{}", process::id(), file.as_raw_fd())
    }

    /// The result of `COMPILER ARGS -o NAME`, run in tests/programs.
    #[track_caller]
    pub fn compile(name: &str, compiler: &str, args: &[&str]) -> Self {
        let program = Self::reserve(name);
        let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("programs");
        run(tool(compiler)
            .args(args)
            .arg("-o")
            .arg(&program.path)
            .current_dir(sources))
        .success();
        program
    }

    /// A copy of an executable, whose processes are therefore called `name`.
    pub fn copy(of: impl AsRef<Path>, name: impl AsRef<Path>) -> Self {
        let program = Self::reserve(name);
        fs::copy(of, &program.path).unwrap();
        program
    }

    fn reserve(name: impl AsRef<Path>) -> Self {
        let folder = TempDir::new().unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
        Self {
            path: folder.path().join(name),
            _folder: folder,
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.path);
        command.args(args);
        command
    }
}
