//! The data folder and the output files.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;

use anyhow::bail;

use crate::cli::data_dir;
use crate::cli::exit::BadSetting;
use crate::cli::output::OutputFile;
use crate::export::Format;
use crate::query::synthetic::profile;

#[test]
fn the_data_directory_is_private_and_held_by_one_daemon() {
    let dir = tempfile::tempdir().unwrap();
    let mode = |path: &Path| fs::metadata(path).unwrap().mode() & 0o777;
    let data = dir.path().join("var/data");
    let _held = data_dir::claim(&data).unwrap();
    assert_eq!(mode(&data), 0o700);
    let refused = data_dir::claim(&data).err().unwrap().to_string();
    assert!(
        refused.contains(&format!("another daemon (pid {})", std::process::id())),
        "{refused}"
    );

    fs::set_permissions(dir.path(), fs::Permissions::from_mode(0o777)).unwrap();
    assert!(
        data_dir::claim(dir.path())
            .err()
            .unwrap()
            .is::<BadSetting>()
    );
    assert_eq!(mode(dir.path()), 0o777);
}

#[test]
fn an_output_is_checked_early_and_replaced_whole_or_not_at_all() {
    let dir = tempfile::tempdir().unwrap();
    let at = |name| dir.path().join(name);
    assert!(
        OutputFile::new(&at("a.txt"), None)
            .err()
            .unwrap()
            .is::<BadSetting>()
    );
    assert!(OutputFile::new(&at("missing/a.svg"), None).is_err());
    assert!(OutputFile::new(dir.path(), Some(Format::Svg)).is_err());

    let output = OutputFile::new(&at("a.folded"), None).unwrap();
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
    let write = |output: &OutputFile, profile| {
        output.write_with(|out| {
            Ok(output
                .format
                .write_all(std::slice::from_ref(&profile), Default::default(), out)?)
        })
    };
    write(&output, profile(&[("a;f", 1)])).unwrap();
    let failing = output.write_with(|out| {
        out.write_all(&[b'x'; 100_000])?;
        bail!("cut short")
    });
    assert!(failing.is_err());
    assert_eq!(fs::read_to_string(at("a.folded")).unwrap(), "a;f 1\n");
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);

    symlink("a.folded", at("link.folded")).unwrap();
    let through = OutputFile::new(&at("link.folded"), None).unwrap();
    write(&through, profile(&[("a;g", 2)])).unwrap();
    assert_eq!(fs::read_to_string(at("a.folded")).unwrap(), "a;g 2\n");
}
