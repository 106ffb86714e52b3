//! Real builds of PHP, Ruby and Perl, and the scripts that they run.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{fetched, tool};

/// One build, with the options that it is given.
#[derive(Clone, Copy, Debug)]
pub struct Interpreter {
    /// Its folder in tests/programs.
    pub language: &'static str,
    origin: Origin,
    options: &'static str,
}

#[derive(Clone, Copy, Debug)]
enum Origin {
    Debian(&'static str),
    /// A fetched folder with a `bin`.
    Fetched(&'static str),
    /// It needs that release's C library.
    Debian13(&'static str),
}

impl Interpreter {
    /// Debian's are stripped.
    pub const PHP: Self = Self::new("php", Origin::Debian("php8.2"));
    pub const RUBY: Self = Self::new("ruby", Origin::Debian("ruby3.1"));
    pub const PERL: Self = Self::new("perl", Origin::Debian("perl"));
    pub const PHP_8_4: Self = Self::new("php", Origin::Debian13("php8.4"));
    pub const RUBY_3_3: Self = Self::new("ruby", Origin::Debian13("ruby3.3"));

    const fn new(language: &'static str, origin: Origin) -> Self {
        Self {
            language,
            origin,
            options: "",
        }
    }

    /// The one in a folder such as `ruby-4.0`.
    pub fn fetched(folder: &'static str) -> Self {
        Self::new(folder.split('-').next().unwrap(), Origin::Fetched(folder))
    }

    /// Spaces part the options.
    #[must_use]
    pub fn with(self, options: &'static str) -> Self {
        Self { options, ..self }
    }

    pub fn command(self) -> Command {
        let mut command = match self.origin {
            Origin::Debian(program) => tool(program),
            Origin::Fetched(folder) => self.fetched_command(&fetched(folder)),
            Origin::Debian13(program) => {
                let usr = fetched("debian-13").join("usr");
                let libraries = usr.join("lib/x86_64-linux-gnu");
                let mut loader = Command::new(libraries.join("ld-linux-x86-64.so.2"));
                loader.arg("--library-path").arg(libraries);
                loader.arg(usr.join("bin").join(program));
                loader
            }
        };
        command.args(match self.language {
            "php" => &["-n"][..],
            "ruby" => &["--disable-gems"],
            _ => &[],
        });
        command.args(self.options.split_whitespace());
        command
    }

    /// It was installed under another name, which its own paths still have.
    fn fetched_command(self, folder: &Path) -> Command {
        let mut command = Command::new(folder.join("bin").join(self.language));
        let mut find = tool("find");
        find.arg(folder.join("lib"));
        find.args([
            "(",
            "-name",
            "rbconfig.rb",
            "-o",
            "-name",
            "Config_heavy.pl",
        ]);
        find.args(["-o", "-name", "strict.pm", ")", "-printf", "%h:"]);
        let folders = crate::run(&mut find).success();
        command.envs(["RUBYLIB", "PERL5LIB"].map(|name| (name, &folders)));
        command
    }

    /// A script's path, given its name without the extension.
    pub fn source(self, name: &str) -> PathBuf {
        let extension = match self.language {
            "ruby" => "rb",
            "perl" => "pl",
            other => other,
        };
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("programs");
        folder.join(format!("{}/{name}.{extension}", self.language))
    }

    pub fn running(self, name: &str, arguments: &[&str]) -> Command {
        let mut command = self.command();
        command.arg(self.source(name)).args(arguments);
        command
    }
}
