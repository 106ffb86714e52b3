//! The settings of TLS on the listener.

use std::net::SocketAddr;
use std::path::PathBuf;

use super::config::Config;
use super::exit::BadSetting;
use super::values;
use crate::tls::{CertificateFiles, ServerFiles};

#[derive(clap::Args)]
#[command(next_help_heading = "TLS")]
pub struct ListenerArgs {
    /// Serve --listen over TLS, with this certificate and its chain, in PEM
    #[arg(long, env = "PROFILER_TLS_CERT_FILE", value_name = "FILE")]
    tls_cert_file: Option<PathBuf>,

    /// The certificate's private key, in PEM
    #[arg(long, env = "PROFILER_TLS_KEY_FILE", value_name = "FILE")]
    tls_key_file: Option<PathBuf>,

    /// Admit only clients with a certificate from these authorities; they still need the token
    #[arg(long, env = "PROFILER_TLS_CLIENT_CA_FILE", value_name = "FILE")]
    tls_client_ca_file: Option<PathBuf>,

    /// Allow --listen and --push beyond loopback without TLS, where the token travels in the clear
    #[arg(long, env = "PROFILER_ALLOW_PLAINTEXT", value_name = "BOOL")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = values::switch)]
    allow_plaintext: Option<bool>,
}

impl ListenerArgs {
    /// The files, and whether plain text is allowed beyond loopback.
    pub fn resolve(
        self,
        file: &mut Config,
        listen: SocketAddr,
    ) -> Result<(Option<ServerFiles>, bool), BadSetting> {
        let mut path = |key, given| file.one(key, given, values::path);
        let cert_file = path("tls-cert-file", self.tls_cert_file)?;
        let key_file = path("tls-key-file", self.tls_key_file)?;
        let client_ca_file = path("tls-client-ca-file", self.tls_client_ca_file)?;
        let allowed = file.one("allow-plaintext", self.allow_plaintext, values::switch)?;
        let is_local = listen.ip().to_canonical().is_loopback();
        let allowed = allowed == Some(true);
        let files = match (cert_file, key_file, client_ca_file) {
            (Some(cert_file), Some(key_file), client_ca_file) => Ok(Some(ServerFiles {
                identity: CertificateFiles {
                    cert_file,
                    key_file,
                },
                client_ca_file,
            })),
            (None, None, None) if is_local || allowed => Ok(None),
            (None, None, None) => Err(BadSetting(format!(
                "listen: {listen} is beyond loopback, where the token and every stack would travel \
                 in the clear; give --tls-cert-file and --tls-key-file, or --allow-plaintext"
            ))),
            _ => Err(BadSetting(
                "TLS needs both --tls-cert-file and --tls-key-file".to_owned(),
            )),
        };
        Ok((files?, allowed))
    }
}
