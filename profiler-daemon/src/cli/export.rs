//! `profiler export`: a profile as a file.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::client::{DaemonClient, ServerArgs};
use super::output::{self, OutputFile};
use super::selection::SelectionArgs;
use super::{input, table};
use crate::budget::MemoryLimit;
use crate::export::Format;
use crate::server::{FileSamples, detail_of, wire};

#[derive(clap::Args)]
pub struct ExportArgs {
    /// A pprof or folded file to convert, with no daemon; - for stdin
    file: Option<PathBuf>,

    /// The file to write: .pb.gz, .pprof or .pgo, .folded, .svg, .html; - for stdout
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    /// The format, whatever the file's name [default on stdout: folded]
    #[arg(long, value_parser = output::formats_of_sums())]
    format: Option<Format>,

    #[command(flatten)]
    selection: SelectionArgs,

    #[command(flatten)]
    server: ServerArgs,
}

pub fn run(args: ExportArgs) -> Result<()> {
    let output = OutputFile::new(&args.output, args.format)?;
    let selection = Some(args.selection.checked()?);
    let summary = match &args.file {
        Some(path) => Some(convert(path, selection, &output)?),
        None => {
            let request = wire::ExportProfileRequest {
                selection,
                ..Default::default()
            };
            download(&mut args.server.connect()?, request, &output)?.summary
        }
    };
    table::summary("", &summary, &mut io::stderr())?;
    output.announce();
    Ok(())
}

fn convert(
    path: &Path,
    selection: Option<wire::Selection>,
    output: &OutputFile,
) -> Result<wire::Summary> {
    let (profiles, query) = input::read(path, selection)?;
    let (name, detail) = (
        path.display().to_string(),
        detail_of(Some(output.format), None),
    );
    let found = FileSamples::single((&profiles, &query), Some(name), detail)?;
    output.write_with(|out| Ok(found.write(output.format, MemoryLimit::default(), out)?))?;
    Ok(found.own.summary.into())
}

/// Has the daemon write the output, in the output's format, and returns its first message.
pub fn download(
    client: &mut DaemonClient,
    mut request: wire::ExportProfileRequest,
    output: &OutputFile,
) -> Result<wire::ExportProfileResponse> {
    request.set_format(output.format.into());
    let mut pieces = client.call(async |api| api.export_profile(request).await)?;
    let first = client.next(&mut pieces)?.unwrap_or_default();
    output.write_with(|out| {
        out.write_all(&first.data)?;
        while let Some(piece) = client.next(&mut pieces)? {
            out.write_all(&piece.data)?;
        }
        Ok(())
    })?;
    Ok(first)
}
