//! Real Go toolchains.

use std::path::Path;
use std::process::Command;

use crate::{fetched, run, tool};

#[derive(Clone, Copy)]
pub enum Go {
    /// Go 1.19.
    Debian,
    Current,
}

impl Go {
    /// `go build`, with its cache in `folder`.
    ///
    /// The current one compiles every package unoptimized, as the fetched cache has the standard
    /// library. A further `-gcflags=` has the program itself optimized.
    #[track_caller]
    pub fn build(self, folder: impl AsRef<Path>, has_cgo: bool) -> Command {
        let cache = folder.as_ref().join("cache");
        let mut go = match self {
            Self::Debian => Command::new(fetched("go-1.19").join("usr/lib/go-1.19/bin/go")),
            Self::Current => tool("go"),
        };
        go.args(["build", "-buildvcs=false"]);
        if let Self::Current = self {
            if !cache.exists() {
                run(tool("cp").arg("-r").arg(fetched("go-cache")).arg(&cache)).success();
            }
            go.arg("-gcflags=all=-N -l");
        }
        go.env("CGO_ENABLED", u8::from(has_cgo).to_string())
            .envs([("CC", "gcc"), ("GOTOOLCHAIN", "local")])
            .env_remove("GOROOT")
            .env("GOPATH", folder.as_ref())
            .env("GOCACHE", cache);
        go
    }
}
