//! `authenticationRestrictions`: the addresses from and at which a user may log in.

use std::net::IpAddr;

use pulkdb_value::arguments::{Field, FromArgument};
use pulkdb_value::{Array, Code, Result, Value, arguments, bail};

use crate::client::Addresses;

/// The alternatives of one user or role. With none, nothing is restricted.
#[derive(Default)]
pub struct Restrictions {
    pub source: Array,
    alternatives: Vec<Alternative>,
}

arguments! {
    struct Alternative { client_source: Option<Vec<Network>>, server_address: Option<Vec<Network>> }
}

/// An address, or a range in CIDR notation.
struct Network {
    address: IpAddr,
    prefix: u32,
}

impl FromArgument for Restrictions {
    fn from_argument(value: Value, field: Field) -> Result<Self> {
        let source = Array::from_argument(value, field)?;
        let alternatives =
            source.iter().map(|item| Alternative::from_argument(item, field)).collect::<Result<_>>()?;
        Ok(Self { source, alternatives })
    }
}

impl FromArgument for Network {
    fn from_argument(value: Value, field: Field) -> Result<Self> {
        let text = String::from_argument(value, field)?;
        let (address, prefix) =
            text.split_once('/').map_or((&*text, None), |(address, prefix)| (address, Some(prefix)));
        let Ok(address) = address.parse::<IpAddr>() else {
            bail!(Code::BadValue, "Invalid IP address in CIDR string")
        };
        let width = if address.is_ipv4() { 32 } else { 128 };
        match prefix.map_or(Ok(width), str::parse) {
            Ok(prefix) if prefix <= width => Ok(Self { address, prefix }),
            _ => bail!(Code::BadValue, "Invalid length in CIDR string"),
        }
    }
}

impl Network {
    fn contains(&self, address: IpAddr) -> bool {
        let common_bits = match (self.address, address.to_canonical()) {
            (IpAddr::V4(ours), IpAddr::V4(theirs)) => (ours.to_bits() ^ theirs.to_bits()).leading_zeros(),
            (IpAddr::V6(ours), IpAddr::V6(theirs)) => (ours.to_bits() ^ theirs.to_bits()).leading_zeros(),
            _ => return false,
        };
        common_bits >= self.prefix
    }
}

impl Restrictions {
    /// A Unix socket has no address, so it is in no range.
    pub fn admit(&self, addresses: Option<Addresses>) -> bool {
        let within = |ranges: &Option<Vec<Network>>, address: Option<IpAddr>| {
            ranges
                .as_ref()
                .is_none_or(|ranges| address.is_some_and(|ip| ranges.iter().any(|range| range.contains(ip))))
        };
        self.alternatives.is_empty()
            || self.alternatives.iter().any(|alternative| {
                within(&alternative.client_source, addresses.map(|ends| ends.client.ip()))
                    && within(&alternative.server_address, addresses.map(|ends| ends.server.ip()))
            })
    }
}
