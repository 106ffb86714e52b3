//! The kinds of tools, and how each is fetched.

use std::env;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{apt, conda, node, source};
use crate::command::{read, run};
use crate::paths;

pub enum Tool {
    /// Debian packages, installed on the machine.
    Installed(&'static [&'static str]),
    /// Debian packages that would start a service or crowd the machine, unpacked into
    /// `.tools/FOLDER`. The `programs`, found in `bin`, are linked into `.tools/bin`.
    Unpacked {
        folder: &'static str,
        packages: &'static [&'static str],
        bin: &'static str,
        programs: &'static [&'static str],
    },
    /// A self-contained program from the conda-forge package of the same name. Without
    /// micromamba it must be on `PATH`.
    Conda {
        program: &'static str,
        version: &'static str,
    },
    /// conda-forge's CPython of this version, as `python3.N`. A free-threaded one ends in `t`. Without
    /// micromamba it must be on `PATH`.
    Python(&'static str),
    /// conda-forge's PHP, Ruby or Perl of this version, in `.tools/NAME-VERSION`. Without micromamba, a
    /// variable such as `RUBY_4_0_HOME` must lead to the folder that holds its `bin`.
    Interpreter(&'static str, &'static str),
    /// Packages of Debian 13, unpacked into `.tools/debian-13`.
    Newer(&'static [&'static str]),
    /// What a script builds of a source package of Debian, in `.tools/FOLDER`.
    Built {
        folder: &'static str,
        package: &'static str,
        script: &'static str,
    },
    /// conda-forge's OpenJDK of this release, in `.tools/openjdk-N`. Without micromamba, the
    /// variable `JAVA_N_HOME` must lead to one.
    Jdk(u32),
    /// conda-forge's Node of this release, in `.tools/node-N`, to be profiled. Without micromamba,
    /// the variable `NODE_N_HOME` must lead to the folder that holds its `bin`.
    NodeRelease(u32),
    /// A package from npm with its dependencies, in `.tools/NAME/node_modules`. It needs [`Tool::Node`].
    Npm {
        name: &'static str,
        version: &'static str,
    },
    /// conda-forge's `dotnet-PART` of this version, in `.tools/dotnet-PART-N`. Without micromamba, the
    /// variable `DOTNET_N_ROOT` must lead to an installation of that release.
    Dotnet(&'static str, &'static str),
    /// A wheel from PyPI, without its dependencies, unpacked into `.tools/FOLDER` for Debian's Python.
    Wheel {
        folder: &'static str,
        requirement: &'static str,
        programs: &'static [&'static str],
    },
    /// Node, and the packages in the page's lock file.
    Node,
    /// The source of a crate from crates.io, in `.tools/NAME`.
    Crate {
        name: &'static str,
        version: &'static str,
    },
    /// The standard packages that the Go programs import, compiled by `.tools/bin/go` into
    /// `.tools/go-cache`. Since 1.20, Go ships none.
    GoCache(&'static [&'static str]),
}

pub fn fetch(tools: &[Tool]) -> Result<()> {
    for tool in tools {
        match *tool {
            Tool::Installed(packages) => apt::install(packages)?,
            Tool::Unpacked {
                folder,
                packages,
                bin,
                programs,
            } => {
                apt::unpack(folder, packages)?;
                for program in programs {
                    link(program, &Path::new(folder).join(bin))?;
                }
            }
            Tool::Conda { program, version } => fetch_from_conda(program, program, version)?,
            Tool::Python(version) => {
                fetch_from_conda(&format!("python{version}"), "python", version)?
            }
            Tool::Interpreter(name, version) => {
                drop(super::folder(&format!("{name}-{version}"), |into| {
                    fetch_interpreter(name, version, into)
                })?)
            }
            Tool::Newer(packages) => drop(apt::unpack_newer("debian-13", false, packages)?),
            Tool::Built {
                folder,
                package,
                script,
            } => drop(super::folder(folder, |into| {
                source::build(package, script, into)
            })?),
            Tool::Wheel {
                folder,
                requirement,
                programs,
            } => {
                super::folder(folder, |into| fetch_wheel(requirement, into))?;
                for program in programs {
                    link(program, &Path::new(folder).join("bin"))?;
                }
            }
            Tool::Jdk(release) => drop(super::folder(&format!("openjdk-{release}"), |into| {
                fetch_jdk(release, into)
            })?),
            Tool::NodeRelease(release) => {
                drop(super::folder(&format!("node-{release}"), |into| {
                    fetch_node(release, into)
                })?)
            }
            Tool::Npm { name, version } => drop(super::folder(name, |into| {
                let options = [
                    "install",
                    "--ignore-scripts",
                    "--no-audit",
                    "--no-fund",
                    "--prefix",
                ];
                run(node::npm()
                    .args(options)
                    .arg(into)
                    .arg(format!("{name}@{version}")))
            })?),
            Tool::Dotnet(part, version) => fetch_dotnet(part, version)?,
            Tool::Node => link("node", &node::install()?)?,
            Tool::Crate { name, version } => drop(super::folder(name, |into| {
                fetch_crate(name, version, into)
            })?),
            Tool::GoCache(packages) => drop(super::folder("go-cache", |into| {
                compile_go(packages, into)
            })?),
        }
    }
    Ok(())
}

fn fetch_wheel(requirement: &str, folder: &Path) -> Result<()> {
    apt::install(&["python3-pip"])?;
    run(Command::new("/usr/bin/python3")
        .args([
            "-m",
            "pip",
            "install",
            "--quiet",
            "--no-deps",
            "--no-compile",
        ])
        .args(["--only-binary=:all:", requirement, "--target"])
        .arg(folder))
}

fn fetch_jdk(release: u32, folder: &Path) -> Result<()> {
    if conda::is_available() {
        return conda::unpack(&format!("openjdk={release}"), folder);
    }
    link_to_home(
        &format!("JDK {release}"),
        &format!("JAVA_{release}_HOME"),
        folder,
    )
}

fn fetch_node(release: u32, folder: &Path) -> Result<()> {
    if conda::is_available() {
        return conda::create(&[], &format!("nodejs={release}"), folder);
    }
    link_to_home(
        &format!("Node {release}"),
        &format!("NODE_{release}_HOME"),
        folder,
    )
}

fn fetch_interpreter(name: &str, version: &str, folder: &Path) -> Result<()> {
    if conda::is_available() {
        return conda::create(&[], &format!("{name}={version}"), folder);
    }
    let variable = format!("{name}_{version}_HOME").replace('.', "_");
    link_to_home(
        &format!("{name} {version}"),
        &variable.to_uppercase(),
        folder,
    )
}

fn link_to_home(tool: &str, variable: &str, folder: &Path) -> Result<()> {
    let home = env::var_os(variable).with_context(|| {
        format!("the tests need {tool}: set {variable}, or put micromamba on PATH")
    })?;
    Ok(symlink(home, folder)?)
}

fn fetch_dotnet(part: &str, version: &str) -> Result<()> {
    let release = version.split('.').next().unwrap_or(version);
    let fetch = |folder: &Path| {
        if conda::is_available() {
            return conda::unpack(&format!("dotnet-{part}={version}"), folder);
        }
        let variable = format!("DOTNET_{release}_ROOT");
        let root = env::var_os(&variable).with_context(|| {
            format!("the tests need .NET {release}: set {variable}, or put micromamba on PATH")
        })?;
        fs::create_dir_all(folder.join("lib"))?;
        Ok(symlink(root, folder.join("lib/dotnet"))?)
    };
    super::folder(&format!("dotnet-{part}-{release}"), fetch).map(drop)
}

fn fetch_crate(name: &str, version: &str, folder: &Path) -> Result<()> {
    // Unlike a dependency, this downloads the one crate alone.
    let release = format!("{name}@{version}");
    read(Command::new("cargo").args(["info", "--quiet", &release]))?;
    let home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let home = home.or_else(|| Some(env::home_dir()?.join(".cargo")));
    let registries = fs::read_dir(home.context("cargo has no home")?.join("registry/src"))?;
    let mut sources = (registries.flatten()).map(|it| it.path().join(format!("{name}-{version}")));
    let source = sources.find(|source| source.exists());
    let source = source.with_context(|| format!("cargo did not unpack {release}"))?;
    run(Command::new("cp").arg("-r").arg(source).arg(folder))
}

fn compile_go(packages: &[&str], cache: &Path) -> Result<()> {
    // Unoptimized, it takes half the time.
    run(Command::new(paths::tools().join("bin/go"))
        .args(["build", "-gcflags=all=-N -l"])
        .args(packages)
        .envs([
            ("CGO_ENABLED", "1"),
            ("CC", "gcc"),
            ("GOTOOLCHAIN", "local"),
        ])
        .env_remove("GOROOT")
        .env("GOCACHE", cache))
}

fn fetch_from_conda(program: &str, package: &str, version: &str) -> Result<()> {
    if paths::tools().join("bin").join(program).exists() {
        return Ok(());
    }
    if conda::is_available() {
        let name = format!("{package}-{version}");
        let wanted = match version.strip_suffix('t') {
            Some(number) => format!("{package}={number}.*=*_cp{}", version.replace('.', "")),
            None => format!("{package}={version}"),
        };
        super::folder(&name, |folder| conda::unpack(&wanted, folder))?;
        return link(program, &Path::new(&name).join("bin"));
    }
    let own = paths::on_path(program).with_context(|| {
        format!(
            "the tests need {program}, which Debian 12 does not package: put {program} {version} \
             on PATH, or put micromamba there and it will be fetched from conda-forge"
        )
    })?;
    // Tests run through sudo, which resets PATH.
    link(program, own.parent().unwrap_or(&own))
}

/// Links `folder/program` into `.tools/bin`. A relative folder starts at `.tools`.
fn link(program: &str, folder: &Path) -> Result<()> {
    let bin = paths::tools().join("bin");
    fs::create_dir_all(&bin)?;
    let target = Path::new("..").join(folder).join(program);
    ensure!(
        bin.join(&target).exists(),
        "there is no {program} in {}",
        folder.display()
    );
    match symlink(target, bin.join(program)) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error.into()),
        _ => Ok(()),
    }
}
