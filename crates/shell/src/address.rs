//! Where to connect and as whom, from a `mongodb://` URI or one of mongosh's short forms.

use std::fmt;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use pulkdb_value::{Code, Result, bail, ensure, error};

use crate::authenticate::Login;
use crate::tls::Tls;

const DEFAULT_HOST: &str = "127.0.0.1";
const DEFAULT_PORT: u16 = 27017;

#[derive(Clone, Default)]
pub struct Address {
    /// Tried in turn. With none, the default is.
    hosts: Vec<Host>,
    pub database: Option<String>,
    pub login: Login,
    pub tls: Tls,
    pub app_name: Option<String>,
    pub connect_timeout: Option<Duration>,
}

/// A name that starts with `/` is a socket's path.
#[derive(Clone)]
pub struct Host {
    pub name: String,
    port: Option<u16>,
}

impl Host {
    fn parse(text: &str) -> Result<Self> {
        let (name, port) = match text.rsplit_once(':') {
            Some((name, port)) if !name.contains(':') || name.ends_with(']') => (
                name,
                Some(port.parse().map_err(|_| {
                    error!(Code::BadValue, "the address has a port that is not a number up to 65535")
                })?),
            ),
            _ => (text, None),
        };
        ensure!(!name.is_empty(), Code::BadValue, "the address has no host name");
        Ok(Self { name: decode(name.trim_matches(['[', ']']))?, port })
    }

    pub fn port(&self) -> u16 {
        self.port.unwrap_or(DEFAULT_PORT)
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.name {
            path if path.starts_with('/') => f.write_str(path),
            name if name.contains(':') => write!(f, "[{name}]:{}", self.port()),
            name => write!(f, "{name}:{}", self.port()),
        }
    }
}

impl Address {
    /// Errors never quote `text`, which may hold a password.
    pub fn parse(text: &str) -> Result<Self> {
        let rest = match text.split_once("://") {
            Some(("mongodb", rest)) => rest,
            Some(_) => bail!(Code::BadValue, "only mongodb:// addresses are supported"),
            None if text.contains(['.', ':', '/']) => text,
            None => {
                return Ok(Self { database: (!text.is_empty()).then(|| text.into()), ..Self::default() });
            }
        };
        let mut address = Self::default();
        let (rest, options) = rest.split_once('?').unwrap_or((rest, ""));
        let (user, rest) = rest.rsplit_once('@').map_or((None, rest), |(user, rest)| (Some(user), rest));
        if let Some(user) = user {
            let (user, password) =
                user.split_once(':').map_or((user, None), |(user, password)| (user, Some(password)));
            (address.login.user, address.login.password) =
                (Some(decode(user)?), password.map(decode).transpose()?);
        }
        let (hosts, database) = rest.split_once('/').unwrap_or((rest, ""));
        address.hosts = hosts.split(',').map(Host::parse).collect::<Result<_>>()?;
        address.database = Some(decode(database)?).filter(|name| !name.is_empty());
        for (name, value) in options.split('&').filter_map(|option| option.split_once('=')) {
            address.set_option(&name.to_ascii_lowercase(), decode(value)?);
        }
        Ok(address)
    }

    /// Options about pools, discovery, retries and the like mean nothing to one direct connection.
    fn set_option(&mut self, name: &str, value: String) {
        let on = value.eq_ignore_ascii_case("true");
        match name {
            "authsource" => self.login.source = Some(value),
            "authmechanism" => self.login.mechanism = Some(value),
            "appname" => self.app_name = Some(value),
            "connecttimeoutms" => {
                self.connect_timeout =
                    value.parse().ok().filter(|millis| *millis > 0).map(Duration::from_millis)
            }
            "tls" | "ssl" => self.tls.enabled = on,
            "tlscafile" => self.tls.authorities = Some(value.into()),
            "tlscertificatekeyfile" => self.tls.certificate_key = Some(value.into()),
            "tlsinsecure" | "tlsallowinvalidcertificates" => self.tls.any_certificate = on,
            "tlsallowinvalidhostnames" => self.tls.any_name = on,
            _ => {}
        }
    }

    /// Applies `--host`, which may be `SET/HOST,HOST`, and `--port`.
    pub fn relocate(&mut self, hosts: Option<&str>, port: Option<u16>) -> Result<()> {
        if let Some(hosts) = hosts {
            ensure!(
                self.hosts.is_empty(),
                Code::BadValue,
                "--host cannot be used with an address that has a host"
            );
            let hosts =
                hosts.split_once('/').filter(|(set, _)| !set.is_empty()).map_or(hosts, |(_, hosts)| hosts);
            self.hosts = hosts.split(',').map(Host::parse).collect::<Result<_>>()?;
        }
        self.hosts = self.hosts();
        for host in &mut self.hosts {
            ensure!(
                host.port.zip(port).is_none_or(|(a, b)| a == b),
                Code::BadValue,
                "--port differs from the address's port"
            );
            host.port = host.port.or(port);
        }
        Ok(())
    }

    pub fn hosts(&self) -> Vec<Host> {
        if self.hosts.is_empty() {
            vec![Host { name: DEFAULT_HOST.into(), port: None }]
        } else {
            self.hosts.clone()
        }
    }

    /// The address that a script means by `text`. A bare database is one on this address's server.
    pub fn resolve(&self, text: &str) -> Result<Self> {
        let other = Self::parse(text)?;
        Ok(if other.hosts.is_empty() { Self { database: other.database, ..self.clone() } } else { other })
    }
}

fn decode(text: &str) -> Result<String> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded
        .map(Into::into)
        .map_err(|_| error!(Code::BadValue, "the address has percent-escapes that are not UTF-8"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_gives_its_hosts_and_database() {
        for (text, hosts, database) in [
            ("", "127.0.0.1:27017", None),
            ("admin", "127.0.0.1:27017", Some("admin")),
            ("10.0.0.5", "10.0.0.5:27017", None),
            ("localhost:1/test", "localhost:1", Some("test")),
            ("mongodb://a,[::1]:2/?replicaSet=rs", "a:27017 [::1]:2", None),
            ("mongodb://%2Ftmp%2Fm.sock/app", "/tmp/m.sock", Some("app")),
        ] {
            let address = Address::parse(text).unwrap();
            assert_eq!(address.hosts().iter().map(Host::to_string).collect::<Vec<_>>().join(" "), hosts);
            assert_eq!(address.database.as_deref(), database);
        }
    }

    #[test]
    fn credentials_are_unescaped_and_never_quoted_in_errors() {
        let Login { user, password, source, .. } =
            Address::parse("mongodb://a%40b:p%3A%2F@h/x?authSource=y").unwrap().login;
        assert_eq!([user, password, source].map(Option::unwrap), ["a@b", "p:/", "y"]);
        for text in ["mongodb://u:secret?x@h", "mongodb+srv://u:secret@h", "mongodb://u:secret%ff@h"] {
            assert!(!Address::parse(text).err().unwrap().message().contains("secret"));
        }
    }
}
