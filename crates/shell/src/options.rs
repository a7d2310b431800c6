//! The command line, which is the part of mongosh's that scripts use.

use std::io::IsTerminal;
use std::path::PathBuf;

use clap::Parser;
use pulkdb_value::{Array, Code, Document, Result, doc, ensure};

use crate::address::Address;

/// Runs JavaScript against a MongoDB server. With no --eval and no file, it reads standard input.
#[derive(Parser)]
#[command(
    name = "pulkdb shell",
    version,
    no_binary_name = true,
    args_override_self = true,
    rename_all = "camelCase"
)]
pub struct Options {
    /// A mongodb:// URI, HOST[:PORT][/DATABASE] or DATABASE; then script files
    #[arg(value_name = "ADDRESS | FILE.js")]
    positional: Vec<String>,
    /// JavaScript to run; the last one's value is printed
    #[arg(long, value_name = "SCRIPT", allow_hyphen_values = true)]
    eval: Vec<String>,
    /// A script file to run
    #[arg(long, short)]
    file: Vec<String>,
    /// Read standard input after the scripts
    #[arg(long)]
    shell: bool,
    /// Print the value of --eval as Extended JSON
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "canonical", value_parser = ["canonical", "relaxed"])]
    json: Option<String>,
    /// Do not connect
    #[arg(long)]
    nodb: bool,
    /// HOST[:PORT], or the path of a socket [default: 127.0.0.1]
    #[arg(long)]
    host: Option<String>,
    /// [default: 27017]
    #[arg(long)]
    port: Option<u16>,
    /// The user to authenticate as
    #[arg(long, short)]
    username: Option<String>,
    /// The user's password
    #[arg(long, short, allow_hyphen_values = true)]
    password: Option<String>,
    /// Where the user is defined [default: the address's database, or admin]
    #[arg(long, value_name = "DATABASE")]
    authentication_database: Option<String>,
    /// SCRAM-SHA-256 or SCRAM-SHA-1 [default: the best that the user has]
    #[arg(long, value_name = "MECHANISM")]
    authentication_mechanism: Option<String>,
    /// Connect with TLS
    #[arg(long, alias = "ssl")]
    tls: bool,
    /// The authorities that may sign the server's certificate
    #[arg(long = "tlsCAFile", value_name = "FILE")]
    tls_ca_file: Option<PathBuf>,
    /// The client's certificate and key
    #[arg(long, value_name = "FILE")]
    tls_certificate_key_file: Option<PathBuf>,
    /// Do not check the server's certificate
    #[arg(long)]
    tls_allow_invalid_certificates: bool,
    /// Do not check the name in the server's certificate
    #[arg(long)]
    tls_allow_invalid_hostnames: bool,
    /// Accepted and ignored: there is no banner, start-up file or retrying
    #[arg(long = "quiet", visible_aliases = ["norc", "no-quiet", "ipv6", "retryWrites"], num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    _ignored: Option<bool>,
}

impl Options {
    /// Where to connect, and what `main` in `js/main.js` is to do.
    pub fn resolve(self) -> Result<(Address, Document)> {
        let is_file =
            |name: &String| !name.contains("://") && (name.ends_with(".js") || name.ends_with(".mongodb"));
        let named = self.positional.first().filter(|first| !self.nodb && !is_file(first));
        let files: Array = self.positional[usize::from(named.is_some())..].iter().chain(&self.file).collect();
        let mut address = named.map_or_else(|| Ok(Address::default()), |text| Address::parse(text))?;
        if self.host.is_some() || self.port.is_some() {
            address.relocate(self.host.as_deref(), self.port)?;
        }
        let login = &mut address.login;
        login.user = self.username.or(login.user.take());
        login.password = self.password.or(login.password.take());
        login.source = self.authentication_database.or(login.source.take());
        login.mechanism = self.authentication_mechanism.or(login.mechanism.take());
        let tls = &mut address.tls;
        tls.enabled |= self.tls;
        tls.authorities = self.tls_ca_file.or(tls.authorities.take());
        tls.certificate_key = self.tls_certificate_key_file.or(tls.certificate_key.take());
        tls.any_certificate |= self.tls_allow_invalid_certificates;
        tls.any_name |= self.tls_allow_invalid_hostnames;
        ensure!(self.json.is_none() || !self.eval.is_empty(), Code::BadValue, "--json needs --eval");
        let plan = doc! {
            "connect": !self.nodb,
            "scripts": self.eval.iter().collect::<Array>(),
            "readInput": self.shell || self.eval.is_empty() && files.is_empty(),
            "files": files,
            "json": self.json,
            "prompt": std::io::stdin().is_terminal(),
        };
        Ok((address, plan))
    }
}
