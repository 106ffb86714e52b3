//! `profiler export`: a profile as a file.

use std::io;
use std::path::PathBuf;

use anyhow::Result;

use super::client::{Client, ServerArgs};
use super::output::Output;
use super::selection::SelectionArgs;
use super::table;
use crate::export::Format;
use crate::server::wire;

#[derive(clap::Args)]
pub struct Args {
    /// The file to write: .pb.gz or .pprof, .folded, .svg, .html; - for stdout
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    /// The format, whatever the file's name [default on stdout: folded]
    #[arg(long, value_enum)]
    format: Option<Format>,

    #[command(flatten)]
    selection: SelectionArgs,

    #[command(flatten)]
    server: ServerArgs,
}

pub fn run(args: Args) -> Result<()> {
    let output = Output::new(&args.output, args.format)?;
    let request = wire::ExportProfileRequest {
        selection: Some(args.selection.checked()?),
        ..Default::default()
    };
    let summary = download(&mut args.server.connect()?, request, &output)?;
    Ok(table::summary("", &summary, &mut io::stderr())?)
}

/// Has the daemon write the output, in the output's format, and returns what it covers.
pub fn download(
    client: &mut Client,
    mut request: wire::ExportProfileRequest,
    output: &Output,
) -> Result<Option<wire::Summary>> {
    request.set_format(output.format.into());
    let mut pieces = client.call(async |api| api.export_profile(request).await)?;
    let mut summary = None;
    output.write_with(|out| {
        while let Some(piece) = client.next(&mut pieces)? {
            summary = summary.take().or(piece.summary);
            out.write_all(&piece.data)?;
        }
        Ok(())
    })?;
    Ok(summary)
}
