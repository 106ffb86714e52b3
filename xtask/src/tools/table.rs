//! Everything that the end-to-end tests run, and where it comes from. To add a tool, add a row.

use anyhow::Result;

use super::fetch::{Tool, fetch};

const TOOLS: &[Tool] = &[
    // To build the programs under test.
    Tool::Installed(&[
        "binutils",
        "elfutils",
        "g++",
        "gcc-multilib",
        "lld",
        "musl-tools",
        "xz-utils",
    ]),
    Tool::Crate {
        name: "custom-labels",
        version: "0.4.6",
    },
    Tool::Python("3.10"),
    Tool::Python("3.12"),
    Tool::Python("3.14"),
    Tool::Python("3.14t"),
    Tool::Installed(&["libpython3.11", "libpython3.11-dev"]),
    Tool::Conda {
        program: "go",
        version: "1.26.3",
    },
    Tool::GoCache(&["runtime/cgo", "runtime/pprof"]),
    // To be profiled.
    Tool::Installed(&["btrfs-progs", "libc6-dbg", "perl", "python3", "sqlite3"]),
    Tool::Wheel {
        folder: "numba",
        requirement: "numba==0.68.1",
        programs: &[],
    },
    Tool::Wheel {
        folder: "llvmlite",
        requirement: "llvmlite==0.50.0",
        programs: &[],
    },
    Tool::Wheel {
        folder: "numpy",
        requirement: "numpy==2.4.6",
        programs: &[],
    },
    Tool::Installed(&["php8.2-cli", "php8.2-opcache", "php8.2-xml", "libfcgi-bin"]),
    Tool::Unpacked {
        folder: "fpm",
        packages: &["php8.2-fpm"],
        bin: "usr/sbin",
        programs: &["php-fpm8.2"],
    },
    Tool::Unpacked {
        folder: "dokuwiki",
        packages: &["dokuwiki", "php-geshi"],
        bin: "",
        programs: &[],
    },
    // DokuWiki's package has links where these have folders.
    Tool::Unpacked {
        folder: "dokuwiki-libraries",
        packages: &["libphp-simplepie", "php-phpseclib", "php-random-compat"],
        bin: "",
        programs: &[],
    },
    Tool::Installed(&["puma", "ruby-sinatra", "ruby3.1", "libmojolicious-perl"]),
    Tool::Interpreter("ruby", "4.0"),
    Tool::Installed(&["openjdk-17-jdk-headless"]),
    Tool::Jdk(25),
    Tool::Dotnet("runtime", "10.0.12"),
    Tool::Dotnet("aspnetcore", "10.0.0"),
    Tool::Dotnet("sdk", "10.0.401"),
    Tool::Unpacked {
        folder: "tomcat",
        packages: &["tomcat10-common", "tomcat10-examples"],
        bin: "",
        programs: &[],
    },
    Tool::Unpacked {
        folder: "postgresql",
        packages: &["postgresql-15", "postgresql-client-15"],
        bin: "usr/lib/postgresql/15/bin",
        programs: &["initdb", "pg_isready", "pgbench", "postgres", "psql"],
    },
    Tool::Unpacked {
        folder: "redis",
        packages: &["redis-server", "redis-tools"],
        bin: "usr/bin",
        programs: &["redis-benchmark", "redis-server"],
    },
    Tool::Unpacked {
        folder: "gunicorn",
        packages: &["gunicorn", "python3-gunicorn"],
        bin: "usr/bin",
        programs: &["gunicorn"],
    },
    Tool::Installed(&["libjemalloc-dev", "libmimalloc2.0", "libtcmalloc-minimal4"]),
    // Clients, servers and second opinions.
    Tool::Installed(&["heaptrack"]),
    Tool::Installed(&["curl", "iproute2", "linux-perf", "time", "util-linux"]),
    Tool::Installed(&["openssl", "python3-grpcio"]),
    Tool::Unpacked {
        folder: "debuginfod",
        packages: &["debuginfod"],
        bin: "usr/bin",
        programs: &["debuginfod"],
    },
    Tool::Unpacked {
        folder: "go-1.19",
        packages: &["golang-1.19-go", "golang-1.19-src"],
        bin: "usr/lib/go-1.19/pkg/tool/linux_amd64",
        programs: &["pprof"],
    },
    Tool::Unpacked {
        folder: "prometheus",
        packages: &["prometheus"],
        bin: "usr/bin",
        programs: &["promtool"],
    },
    Tool::Unpacked {
        folder: "clickhouse",
        packages: &["clickhouse-server", "clickhouse-common"],
        bin: "usr/sbin",
        programs: &["clickhouse-server"],
    },
    Tool::Wheel {
        folder: "chdb",
        requirement: "chdb-core==26.11.1",
        programs: &[],
    },
    Tool::Wheel {
        folder: "py-spy",
        requirement: "py-spy==0.4.3",
        programs: &["py-spy"],
    },
    Tool::Installed(&["chromium", "fonts-dejavu-core"]),
    Tool::Node,
    Tool::NodeRelease(24),
    Tool::Npm {
        name: "express",
        version: "5.3.0",
    },
    Tool::Conda {
        program: "grpcurl",
        version: "1.9.3",
    },
];

/// What only `cargo xtask test --all` needs.
const FURTHER_TOOLS: &[Tool] = &[
    Tool::Python("3.8"),
    Tool::Python("3.9"),
    Tool::Python("3.13"),
    Tool::Python("3.13t"),
    Tool::Python("3.15"),
    Tool::Interpreter("php", "7.4"),
    Tool::Interpreter("php", "8.0"),
    Tool::Interpreter("php", "8.1"),
    Tool::Interpreter("php", "8.5"),
    Tool::Interpreter("ruby", "3.2"),
    Tool::Interpreter("ruby", "3.3"),
    Tool::Interpreter("ruby", "3.4"),
    Tool::Interpreter("perl", "5.26"),
    Tool::Interpreter("perl", "5.30"),
    Tool::Interpreter("perl", "5.32"),
    Tool::Interpreter("perl", "5.44"),
    Tool::Installed(&["ruby-stackprof"]),
    Tool::Newer(&[
        "libc6",
        "libpcre2-8-0",
        "libruby3.3",
        "libssl3t64",
        "php8.4-cli",
        "ruby3.3",
    ]),
    Tool::Built {
        folder: "php-threaded",
        package: "php8.2",
        script: "CFLAGS=-O1 ./configure --prefix=$PREFIX --enable-zts --disable-all --disable-cgi \
                 --disable-phpdbg; make install",
    },
    Tool::Built {
        folder: "perl-unthreaded",
        package: "perl",
        script: "./Configure -des -Dprefix=$PREFIX -Doptimize=-O1 -Dman1dir=none -Dman3dir=none \
                 -Donlyextensions='Cwd Data/Dumper Fcntl File/Glob IO List/Util POSIX Time/HiRes \
                 attributes re'; make install.perl",
    },
    Tool::Jdk(8),
    Tool::Jdk(11),
    Tool::Jdk(21),
    Tool::NodeRelease(20),
    Tool::NodeRelease(22),
    Tool::NodeRelease(26),
    Tool::Dotnet("runtime", "8.0.15"),
    Tool::Dotnet("runtime", "9.0.4"),
];

pub fn fetch_usual() -> Result<()> {
    fetch(TOOLS)
}

pub fn fetch_further() -> Result<()> {
    fetch(FURTHER_TOOLS)
}
