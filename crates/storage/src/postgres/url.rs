//! The URL that names a store: libpq's, plus `schema` and `pool_size`.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};

use crate::{Error, Result};

/// How long a host may stay silent on the network before it counts as gone.
const SILENCE: Duration = Duration::from_secs(5);

/// A `postgres://` URL. Neither its `Debug` form nor its errors show any of the text it came from.
#[derive(Clone)]
pub struct Url {
    pub(super) config: Box<Config>,
    pub(super) schema: String,
    pub(super) pool_size: usize,
    pub(super) authorities: Option<String>,
}

fn invalid(advice: &str) -> Error {
    Error::Open(format!("invalid storage URL: {advice}"))
}

impl FromStr for Url {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        const FORM: &str = "write postgres://USER:PASSWORD@HOST:PORT/DATABASE?NAME=VALUE, with known \
                            parameters, and percent-encode any @ but the one before the host";
        let text = text.trim();
        let rest = ["postgres://", "postgresql://"].iter().find_map(|scheme| text.strip_prefix(scheme));
        if rest.is_none_or(has_stray_at) {
            return Err(invalid(FORM));
        }
        let hosts = text.find('@').unwrap_or(0);
        let (address, query) = text.split_at(text[hosts..].find('?').map_or(text.len(), |at| hosts + at));
        let (mut schema, mut pool_size, mut authorities, mut encrypted) =
            ("pulkdb".to_owned(), 16, None, None);
        let mut others = Vec::new();
        for parameter in query.split(['?', '&']).filter(|parameter| !parameter.is_empty()) {
            let (name, value) = parameter.split_once('=').ok_or_else(|| invalid(FORM))?;
            match (name, &*percent_decode_str(value).decode_utf8_lossy()) {
                ("schema", name) if is_plain_name(name) => schema = name.into(),
                ("schema", _) => return Err(invalid("schema takes 1 to 63 of a-z, 0-9 and _")),
                ("pool_size", size) => {
                    let size = size.parse().ok().filter(|size| *size > 0);
                    pool_size = size.ok_or_else(|| invalid("pool_size takes a number from 1 up"))?;
                }
                ("sslrootcert", path) => authorities = Some(path.to_owned()),
                ("sslmode", "disable") => encrypted = Some(false),
                ("sslmode", "require" | "verify-ca" | "verify-full") => encrypted = Some(true),
                ("sslmode", _) => return Err(invalid("sslmode takes verify-full or disable")),
                _ => others.push(parameter),
            }
        }
        let mut config: Config =
            format!("{address}?{}", others.join("&")).parse().map_err(|_| invalid(FORM))?;
        let is_local = config.get_hosts().iter().all(is_local) && config.get_hostaddrs().is_empty();
        let encrypted = encrypted.unwrap_or(authorities.is_some() || !is_local);
        config.ssl_mode(if encrypted { SslMode::Require } else { SslMode::Disable });
        set_defaults(&mut config);
        let authorities = authorities.filter(|path| path != "system");
        Ok(Self { config: Box::new(config), schema, pool_size, authorities })
    }
}

/// Whether an `@` follows another, or stands among the parameters. What comes after it would pass for the host.
fn has_stray_at(rest: &str) -> bool {
    let Some((before, after)) = rest.split_once('@') else { return false };
    let parameters = before.split_once('/').and_then(|(_, path)| path.split_once('?'));
    after.contains('@') || parameters.is_some_and(|(_, parameters)| parameters.contains('='))
}

fn set_defaults(config: &mut Config) {
    config.target_session_attrs(TargetSessionAttrs::ReadWrite);
    config.keepalives_idle(SILENCE).keepalives_interval(Duration::from_secs(1));
    if config.get_tcp_user_timeout().is_none() {
        config.tcp_user_timeout(SILENCE * 4);
    }
    if config.get_connect_timeout().is_none() {
        config.connect_timeout(SILENCE);
    }
    if config.get_application_name().is_none() {
        config.application_name("pulkdb");
    }
}

fn is_plain_name(name: &str) -> bool {
    (1..64).contains(&name.len()) && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
}

fn is_local(host: &Host) -> bool {
    let Host::Tcp(name) = host else { return true };
    name == "localhost" || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Url").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_machines_need_tls_unless_it_is_turned_off() {
        let mode = |text: &str| text.parse::<Url>().unwrap().config.get_ssl_mode();
        assert_eq!(mode("postgres://u@localhost,127.0.0.1:1/d"), SslMode::Disable);
        assert_eq!(mode("postgres://u@localhost,db.example/d"), SslMode::Require);
        assert_eq!(mode("postgres://u@db.example/d?sslmode=disable"), SslMode::Disable);
        assert_eq!(mode("postgres://u:p?w@localhost/d?sslrootcert=ca.pem&schema=s"), SslMode::Require);
    }

    #[test]
    fn the_end_of_a_parameter_is_never_taken_for_the_host() {
        assert!("postgres://localhost/d?user=u&password=a@b".parse::<Url>().is_err());
        for text in
            ["postgres://localhost/d?user=u&password=a%40b", "postgres://u:a/b?c@localhost/d?schema=s"]
        {
            assert_eq!(text.parse::<Url>().unwrap().config.get_hosts(), [Host::Tcp("localhost".into())]);
        }
    }

    #[test]
    fn errors_hide_the_password() {
        for text in ["mysql://u:secret@h", "postgres://u:x@secret@h", "postgres://u:x?secret=1", "secret"] {
            assert!(!text.parse::<Url>().unwrap_err().to_string().contains("secret"));
        }
    }
}
